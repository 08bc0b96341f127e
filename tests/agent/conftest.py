import pytest


@pytest.fixture(scope="session")
def commands(build):
    return build("nvtx_commands.c", "-s")


@pytest.fixture(scope="session")
def busy(build):
    return build("busy.c", "-lm")


@pytest.fixture(scope="session")
def nvtx_plugin(build):
    def built(name):
        flags = ("-shared", "-fPIC", "-s", f'-DNAME="{name}"')
        return build("nvtx_plugin.c", *flags, name=f"lib{name}.so")

    return built
