#!/usr/bin/env bash
# Make the environment in which the heavy tests trace OneFlow. It takes 4 GB.
source "$(dirname "$0")/common.sh"
source scripts/environment.sh

make_environment oneflow-0.9.0 3.10 \
    oneflow==0.9.0 numpy==1.23.5 protobuf==3.20.3 pillow==12.3.0 tqdm==4.70.2 \
    requests==2.34.2 certifi==2026.10.19.post1 charset-normalizer==3.5.3 idna==3.22 urllib3==2.8.1 \
    rich==15.0.0 markdown-it-py==4.4.0 mdurl==0.1.2 pygments==2.21.1 \
    nvidia-cublas-cu11==11.10.3.66 nvidia-cudnn-cu11==8.5.0.96

# The wheel needs cuBLAS and cuDNN even on the CPU, and looks for libraries in this folder.
cd .pythons/oneflow-0.9.0/lib/python3.10/site-packages/oneflow.libs
ln -sf ../nvidia/{cublas,cudnn}/lib/lib*.so.* .
