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
