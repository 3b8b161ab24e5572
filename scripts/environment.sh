# Shared by the other scripts: finds uv and fills .venv. Expects $root to be the checkout.
# shellcheck shell=bash disable=SC2154

fail() {
    echo "Error: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

ensure_uv() {
    PATH="$PATH:$root/.tools/bin"
    uv --version >/dev/null 2>&1 && return
    has python3 || fail "Tiller needs Python 3.11 or newer, and python3 is not on the PATH."
    echo "Installing uv into .tools/" >&2
    # Debian and Ubuntu ship Python without venv, but often with pip.
    if python3 -m venv "$root/.tools" >/dev/null 2>&1; then
        "$root/.tools/bin/python" -m pip install --quiet uv
    elif python3 -m pip --version >/dev/null 2>&1; then
        python3 -m pip install --quiet --upgrade --target "$root/.tools" uv
    else
        fail "This Python has neither venv nor pip; install uv, or the python3-venv package."
    fi
    PATH="$root/.tools/bin:$PATH"
}

# shellcheck source=scripts/gpu.sh
. "$root/scripts/gpu.sh"

venv="${UV_PROJECT_ENVIRONMENT:-$root/.venv}"

# Usage: recall NAME. What earlier runs have chosen and built is kept in files in .venv.
recall() {
    cat "$venv/$1" 2>/dev/null || true
}

# Usage: build_settings BACKEND. llama.cpp is compiled again whenever these change.
build_settings() {
    echo "$1 $(cksum <"$root/scripts/llama-cpp.cmake") $cmake_args"
}

# Usage: install_for BACKEND [flags of `uv sync`]
install_for() {
    local backend="$1" rebuild=""
    shift
    if [ "$(build_settings "$backend")" != "$(recall llama-build)" ] ||
        ! compgen -G "$venv/lib/*/site-packages/llama_cpp" >/dev/null; then
        echo "Compiling llama.cpp for this machine (build: $backend). This happens once, and" \
            "takes 3 to 10 minutes on two cores, or several times that for a GPU." >&2
        # uv does not notice a change of CMAKE_ARGS, and would install its old build again.
        uv cache clean --quiet llama-cpp-python || return
        rebuild="--reinstall-package=llama-cpp-python"
    fi
    (
        if [ "$backend" = rocm ] && has hipconfig; then
            export HIPCXX="${HIPCXX:-$(hipconfig -l)/clang}" HIP_PATH="${HIP_PATH:-$(hipconfig -R)}"
        fi
        include="\"-DCMAKE_PROJECT_INCLUDE=$root/scripts/llama-cpp.cmake\""
        CMAKE_ARGS="$(cmake_flag "$backend") $cmake_args $include" \
            uv sync --project "$root" --frozen --inexact --compile-bytecode \
            ${rebuild:+"$rebuild"} "$@"
    ) || return
    [ -z "$rebuild" ] || build_settings "$backend" >"$venv/llama-build"
}

# Usage: install_for_best_device [flags of `uv sync`]
install_for_best_device() {
    local backends backend built failed="" missing
    backends="$(usable_backends)"
    # A driver is away between its update and a reboot, which should not cost two builds.
    built="$(recall llama-build)"
    if [ -z "$backends" ] && has_toolkit "${built%% *}"; then backends="${built%% *}"; fi

    for backend in $backends cpu; do
        if [ -n "${TILLER_GPU:-}" ] ||
            [[ "$(recall failed-builds)" != *"[$(build_settings "$backend")]"* ]]; then
            install_for "$backend" "$@" && break
        fi
        [ "$backend" != cpu ] || exit 1
        failed+="[$(build_settings "$backend")]"
        echo "Warning: llama.cpp did not compile for $backend, so Tiller goes on without it." \
            "To try again and see why: TILLER_GPU=auto scripts/run" >&2
    done
    # Only now that one build has worked is it clear that the fault was not, say, the network's.
    echo "$failed" >"$venv/failed-builds"

    if [ "$backend" = cpu ] && [ -n "$failed" ]; then
        echo "Warning: Tiller runs on the CPU." >&2
    elif [ "$backend" = cpu ] && missing="$(missing_for_gpu)" && [ -n "$missing" ]; then
        echo "Warning: $missing Then run this again; until then Tiller runs on the CPU." \
            "TILLER_GPU=cpu ends this warning." >&2
    fi
}

# Usage: sync_environment [flags of `uv sync`]
sync_environment() {
    local gpu="${TILLER_GPU:-$(recall gpu)}" cmake_args="${CMAKE_ARGS:-$(recall cmake-args)}"
    local names_gpu='GGML_(CUDA|HIP|VULKAN|METAL|SYCL|MUSA|OPENCL|CANN)(:BOOL)?='
    if [ -n "${TILLER_GPU:-}" ] && [[ -z "${CMAKE_ARGS:-}" && "$cmake_args" =~ $names_gpu ]]; then
        cmake_args=""
    fi
    case "$(uname -s):${gpu:=auto}" in
    Darwin:auto | Darwin:metal) gpu=metal ;;
    Darwin:*) fail "macOS always builds for Metal. To stay on the CPU: scripts/run -dev none" ;;
    *:auto | *:cpu | *:cuda | *:rocm | *:vulkan) ;;
    *) fail "TILLER_GPU is $gpu; on this system it can be auto, cuda, rocm, vulkan or cpu." ;;
    esac
    ensure_uv
    compgen -G "$venv/lib/*/site-packages/llama_cpp" >/dev/null ||
        has "${CXX:-c++}" || has g++ || has clang++ ||
        fail "Tiller needs a C++ compiler: build-essential, or xcode-select --install."

    # uv ends with a status on Ctrl-C, which must not be taken for a failed build.
    trap 'exit 130' INT
    if [[ "$cmake_args" =~ $names_gpu ]]; then
        install_for custom "$@" || exit
    elif [ "$gpu" = auto ]; then
        install_for_best_device "$@"
    else
        install_for "$gpu" "$@" || fail "The build for $gpu failed; the cause is above."
    fi
    trap - INT
    echo "$gpu" >"$venv/gpu"
    echo "$cmake_args" >"$venv/cmake-args"
    PATH="$venv/bin:$PATH"
}

llama_cpp_version() {
    sed -n '/^name = "llama-cpp-python"/{n;s/[^0-9.]//gp;}' "$root/uv.lock"
}

# The folder of llama.cpp's source, from which uv built the installed library.
llama_cpp_sources() {
    find "$(uv cache dir)"/sdists-* -type d \
        -path "*/llama-cpp-python/$(llama_cpp_version)/*/src/vendor/llama.cpp" -print -quit | grep . ||
        fail "uv's cache has no source of llama.cpp; remove .venv and run again."
}
