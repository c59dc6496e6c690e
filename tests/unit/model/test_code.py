"""Whose code a file is, by its name."""

import pytest

from tracer.model.code import installed_package, is_generated, is_user_code, parse_package

PACKAGES = "/srv/.venv/lib/python3.12/site-packages"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/srv/app/train.py", True),
        ("/srv/lib/python/model.py", True),
        ("/srv/my-site-packages/model.py", True),
        ("<stdin>", True),
        ("<ipython-input-3-0123456789ab>", True),
        ("/tmp/ipykernel_12/1792675502.py", True),
        (f"{PACKAGES}/torch/nn/functional.py", False),
        ("/usr/lib/python3/dist-packages/numpy/__init__.py", False),
        ("/usr/lib64/python3.9/threading.py", False),
        ("<frozen importlib._bootstrap>", False),
    ],
)
def test_is_user_code(path, expected):
    assert is_user_code(path) == expected


@pytest.mark.parametrize(
    "path",
    [
        "<string>",
        "<eval_with_key>.3",
        "/srv/app/<eval_with_key>.3",  # as format 1 has it
        "<eval_with_key>.0 from /srv/app/train.py:12 in forward",
        "<attrs generated methods app.Config>",
        "<class 'networkx.utils.decorators.argmap'> compilation 12",
        "<decorator-gen-7>",
        "/tmp/torchinductor_me/s7/anything.py",
        f"/scratch/cache/s7/cs7{'g' * 49}.py",
        "/home/me/.triton/cache/AB/launcher.py",
        "/srv/app/service_pb2_grpc.py",
        f"{PACKAGES}/app/service_pb2.py",
    ],
)
def test_generated_code_is_never_the_users(path):
    assert is_generated(path)
    assert not is_user_code(path, ["app"])


@pytest.mark.parametrize(
    ("package", "expected"),
    [
        ("app", {"app/cli.py", "app/models/net.py", "app-1.0.egg/app/x.py"}),
        ("app.models", {"app/models/net.py"}),
        ("app.cli", {"app/cli.py"}),
        ("single", {"single.py"}),
    ],
)
def test_a_named_package_is_the_users_and_its_neighbours_are_not(package, expected):
    files = ["app/cli.py", "app/models/net.py", "app-1.0.egg/app/x.py", "single.py"]
    files += ["apple/cli.py", "other/app/cli.py", "singles.py"]
    assert {file for file in files if is_user_code(f"{PACKAGES}/{file}", [package])} == expected


def test_the_package_of_a_file():
    files = [f"{PACKAGES}/app/cli.py", f"{PACKAGES}/single.py", "/srv/app/cli.py"]
    assert list(map(installed_package, files)) == ["app", "single", None]


@pytest.mark.parametrize("name", ["", "a/b", "a..b", "1a", "a'b", "a.*"])
def test_what_is_no_package_is_refused(name):
    with pytest.raises(ValueError, match="not a package"):
        parse_package(name)


def test_a_dash_is_an_underscore():
    assert parse_package("my-model") == "my_model"
