# Shared by .ci/run and the suites.

# need_apt COMMAND PACKAGE...: installs the packages unless the command is there.
need_apt() {
  local command=$1 sudo=
  shift
  command -v "$command" >/dev/null && return
  [ "$(id -u)" = 0 ] || sudo=sudo
  $sudo apt-get update -qq
  $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

# released_tree: prints a folder that holds the source of release 0.1.0.
released_tree() {
  local commit=9682b1f2a197cc35a1dc39b64c43ba622fc24145 tree=$PWD/target/released
  if [ ! -e "$tree/Cargo.toml" ]; then
    # A shallow clone lacks it.
    git cat-file -e "$commit" 2>/dev/null || git fetch --quiet --depth 1 origin "$commit" || return
    mkdir -p "$tree" && git archive "$commit" | tar -x -C "$tree" || return
  fi
  echo "$tree"
}
