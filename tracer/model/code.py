"""Tells the user's own code from installed and generated code, by the name of its file."""

import re
from collections.abc import Iterable

from tracer.model.syntax import Syntax

_PACKAGES = r"(?:^|/)(?:site|dist)-packages/"
_STANDARD_LIBRARY = r"(?:^|/)lib(?:64)?/python3(?:\.\d+t?|\d+\.zip)/"
_INSTALLED = re.compile(f"^<frozen |{_PACKAGES}|{_STANDARD_LIBRARY}")
_INSTALLED_PACKAGE = re.compile(rf".*{_PACKAGES}(?:[^/]+\.egg/)?(\w+)(?:/|\.py$)")
_GENERATED = re.compile(
    "|".join(
        (
            r"^<string>$",  # dataclasses, namedtuple, and any `exec` that names no file
            r"(?:^|/)(?:<eval_with_key>|fx_generated_\w+\.py$)",  # torch.fx
            r"^<[^>]*(?:generated|-gen-)",  # attrs, cattrs, SymPy, SQLAlchemy, decorator, makefun
            r"^<(?:template>|@beartype|class '[\w.]+'> compilation |__array_function__ )",
            r"/(?:torchinductor_[^/]*|torch_compile_cache|unsloth_compiled_cache)/",
            r"/[a-z0-9]{2}/c[a-z0-9]{51}\.py$",  # Inductor's cache, wherever it was put
            r"/\.triton/",
            r"/(?:__autograph_generated_file\w*|_remote_module_\w+|\w+_pb2(?:_grpc)?)\.py$",
        )
    )
)
_PACKAGE_NAME = re.compile(r"[A-Za-z_]\w{0,99}(?:\.\w{1,100}){0,9}", re.ASCII)


def is_generated(file: str) -> bool:
    """Whether a program wrote this code. It is then never the user's own."""
    return bool(_GENERATED.search(file))


def is_user_code(file: str, packages: Iterable[str] = ()) -> bool:
    """False for generated code, and for installed code outside of `packages`."""
    if is_generated(file):
        return False
    return not _INSTALLED.search(file) or any(
        package_files(package, [file]) for package in packages
    )


def installed_package(file: str) -> str | None:
    """The top-level package or module that a file in `site-packages` belongs to."""
    return match[1] if (match := _INSTALLED_PACKAGE.match(file)) else None


def package_files(package: str, files: Iterable[str]) -> list[str]:
    """Those of these files that belong to an installed package, or to a part of it."""
    path = re.escape(package.replace(".", "/"))
    pattern = rf"(?:{_PACKAGES}(?:[^/]+\.egg/)?|{_STANDARD_LIBRARY}){path}(?:/|\.py$)"
    return list(filter(re.compile(pattern).search, files))


def parse_package(name: str) -> str:
    """Check a value of `--own`. A dash counts as an underscore, as in `pip install my-model`."""
    package = name.replace("-", "_")
    if not _PACKAGE_NAME.fullmatch(package):
        raise ValueError(
            f"{name[:100]!r} is not a package as you import it, such as 'company.training'."
        )
    return package


PACKAGE = Syntax(parse_package, "PACKAGE")
