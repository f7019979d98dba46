# Shared by the suites that need Python.
source .ci/lib.sh

# need_python PACKAGE...: installs the packages in target/venv, and puts that first on PATH.
need_python() {
  local venv=$PWD/target/venv
  if [ ! -x "$venv/bin/pip" ]; then
    # Debian's python3 comes without the part of venv that installs pip.
    python3 -c 'import ensurepip' 2>/dev/null || need_apt "$venv/bin/pip" python3-venv
    python3 -m venv --clear "$venv"
  fi
  "$venv/bin/pip" install --quiet --disable-pip-version-check --only-binary :all: "$@"
  export PATH=$venv/bin:$PATH
}
