#!/usr/bin/env bash
# Make the environment in which the heavy tests trace MindSpore. It takes 3 GB.
source "$(dirname "$0")/common.sh"
source scripts/environment.sh

make_environment mindspore-2.10.0 3.11 \
    mindspore==2.10.0 asttokens==3.0.2 astunparse==1.6.3 dill==0.4.1 numpy==1.26.4 packaging==26.4 \
    pillow==13.0.0 protobuf==7.37.1 psutil==7.2.2 safetensors==0.8.0 scipy==1.17.1 six==1.17.0
