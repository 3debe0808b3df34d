# shellcheck shell=sh
# Sourced by the scripts beside it.

# use_venv FOLDER EXTRA: install the project there, at the pinned versions, and put it on PATH.
use_venv() {
    venv="$PWD/$1"
    python="${PYTHON:-python3}"
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        echo "$0: needs Python 3.11 or newer as python3, or named by PYTHON" >&2
        exit 1
    fi
    wanted=$({ echo "$PWD $2"; "$python" -V; cat pyproject.toml constraints.txt; } | cksum)
    if [ "$(cat "$venv/.installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing into $1" >&2
        if ! "$python" -m venv --clear "$venv" >/dev/null; then
            echo "$0: cannot make a virtual environment; on Debian, install python3-venv" >&2
            exit 1
        fi
        pinned_install setuptools
        pinned_install --no-build-isolation --editable ".[$2]"
        echo "$wanted" >"$venv/.installed"
    fi
    PATH="$venv/bin:$PATH"
    # Modules are compiled when first imported. Without that, every process would do it again.
    unset PYTHONDONTWRITEBYTECODE
}

pinned_install() {
    "$venv/bin/python" -m pip install -qq --disable-pip-version-check --no-compile \
        --constraint constraints.txt "$@"
}
