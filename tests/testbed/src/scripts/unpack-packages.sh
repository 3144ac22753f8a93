# Unpacks into $1 the packages in the further arguments, from Debian's release $2 for the architecture $3.
# apt gets lists of its own, and so leaves this machine's as they are.
set -eu
root=$1 release=$2 architecture=$3
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial
keys=/usr/share/keyrings/debian-archive-keyring.gpg
echo "deb [signed-by=$keys] ${PYXIS_DEBIAN_MIRROR:-http://deb.debian.org/debian} $release main non-free" >sources.list
options="-qq -o Dir::Etc::SourceList=$work/sources.list -o Dir::Etc::SourceParts=- -o Dir::State::Lists=$work/lists
    -o Dir::State::Status=/dev/null -o Dir::Cache=$work -o APT::Sandbox::User=root -o Acquire::Languages=none
    -o APT::Architecture=$architecture -o APT::Architectures=$architecture"
apt-get $options update --error-on=any
apt-get $options download "$@"
for package in *.deb; do dpkg-deb --extract "$package" "$root"; done
rm -rf "$root/usr/share/doc"
