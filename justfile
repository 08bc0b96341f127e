bin := env("XPROBE_VENV", ".venv") / "bin"
cuda_venv := env("XPROBE_CUDA_VENV", ".venv-cuda")
pythons := "3.9 3.10 3.11 3.12 3.13 3.14 3.15"

# List the recipes.
default:
    @{{ just_executable() }} --list

# Install what is missing, and build the native parts.
build:
    scripts/setup dev

# Run the first tier of tests. Those that trace real processes need root.
test *arguments:
    scripts/test {{ arguments }}

# Run the tests of both tiers. Do so before you finish a change to native/.
test-all *arguments:
    scripts/test --numprocesses 3 --dist loadfile --no-fork -m 'not pytorch and not cuda_pytorch and not release' {{ arguments }}

# Compile the eBPF programs for x86-64 and arm64 without loading them. Needs no root.
test-bpf: build
    XPROBE_REQUIRE_PRIVILEGED=1 {{ bin }}/pytest tests/ebpf/test_compile.py

# Run the demo and every eBPF collector on Debian's kernels, in QEMU. `--help` lists its options.
[positional-arguments]
test-kernels *arguments:
    scripts/setup kernels
    {{ bin }}/python tests/kernels/run.py "$@"

# Run the Python tests on every supported CPython. Missing ones come from conda-forge. Needs root.
test-pythons: build
    for version in {{ pythons }} 3.8 3.13t; do scripts/python --install "$version"; done
    XPROBE_REQUIRE_PRIVILEGED=1 XPROBE_PYTHONS="{{ pythons }}" {{ bin }}/pytest -n 2 -m 'not pytorch' tests/python tests/sampling/test_python_frames.py

# Run the tests of go:task with the newest Go, which comes from conda-forge. Needs root.
test-newest-go: build
    test -d {{ bin }}/../go || micromamba create --quiet --yes --prefix "$(realpath {{ bin }}/..)/go" --channel conda-forge go-nocgo
    PATH="$(realpath {{ bin }}/..)/go/bin:$PATH" XPROBE_REQUIRE_PRIVILEGED=1 {{ bin }}/pytest -m 'slow or not slow' -k 'not external' tests/ebpf/test_goroutines.py tests/ebpf/test_go_runtime.py

# Make the sdist and, from it, the wheel, in dist/.
wheel: build
    rm -f dist/xprobe-*.whl dist/xprobe-*.tar.gz
    {{ bin }}/python -m build --outdir dist
    {{ bin }}/python binary/glibc_floor.py dist/xprobe-*.whl

# Make dist/xprobe: one executable with Python, bcc and py-spy in it.
binary: wheel
    binary/build dist/xprobe-*.whl

# Install the wheel and from git, and run the binary in a bare root file system. Needs root.
test-release: binary
    XPROBE_REQUIRE_PRIVILEGED=1 {{ bin }}/pytest -m release
    XPROBE_UNDER_TEST=$PWD/dist/xprobe {{ bin }}/pytest -m '' tests/docs tests/cli/test_completion.py tests/top/test_keys.py

# Inject into busy targets 500 times, killing xprobe at random moments. Needs root.
stress *rounds_and_seed: build
    {{ bin }}/python tests/stress.py {{ rounds_and_seed }}

# Feed damaged selectors, binaries, traces and rings to the parsers.
fuzz *arguments: build
    {{ bin }}/python tests/fuzz/run.py {{ arguments }}

# Record a busy family of processes with every collector, and look for leaks. Needs root.
soak *seconds: build
    {{ bin }}/python tests/soak.py {{ seconds }}

# Run ruff, mypy, import-linter, the layout check and clang-format.
lint: build
    scripts/lint

# Rewrite the code in the project's style.
format: build
    {{ bin }}/ruff format .
    find native tests benchmarks gpu_check \( -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu' \) -exec {{ bin }}/clang-format -i {} +

# Attach to a PyTorch loop, read a torch.profiler trace, and trace two torchrun ranks. Needs root.
test-pytorch: _torch
    XPROBE_REQUIRE_PRIVILEGED=1 {{ bin }}/pytest -m pytorch

# Attach to a running CUDA build of PyTorch, which needs no GPU. Needs root.
test-cuda-pytorch: build
    test -x {{ cuda_venv }}/bin/pip || {{ bin }}/python -m venv {{ cuda_venv }}
    {{ cuda_venv }}/bin/pip install --quiet --disable-pip-version-check torch==2.14.1
    XPROBE_REQUIRE_PRIVILEGED=1 XPROBE_CUDA_PYTHON={{ cuda_venv }}/bin/python {{ bin }}/pytest -m cuda_pytorch

# Check CUDA recording on a host with a GPU, nvcc and PyTorch. Needs no network once built.
gpu-check *options:
    gpu_check/run {{ options }}

# Pack gpu_check/ with xprobe and its dependencies, for a host with that Python and no network.
gpu-pack python="3.12": build
    gpu_check/pack {{ bin }} {{ python }}

# Measure the figures of docs/performance.md, or only the named ones. Needs root.
benchmark *names: _torch
    scripts/setup benchmark
    {{ bin }}/python benchmarks/run.py {{ names }}

_torch: build
    {{ bin }}/pip install --quiet --disable-pip-version-check torch==2.13.0

# Rewrite the expected tables of tests/snapshots, after a change to the terminal's output.
snapshots: build
    XPROBE_UPDATE_SNAPSHOTS=1 {{ bin }}/pytest tests/snapshots

# Redraw the README's pictures of top and the report, from real recordings. Needs root.
pictures: build
    {{ bin }}/python docs/pictures/top.py
    {{ bin }}/python docs/pictures/report.py

# Rewrite schemas/ from the models.
schemas:
    mkdir -p schemas
    for name in $({{ bin }}/python -c 'from xprobe.cli.commands.schema import schemas; print(*schemas())'); do \
        {{ bin }}/xprobe schema "$name" > "schemas/$name.json"; \
    done
