# Installs the PyPI requirement $3 for the Python of the Debian layer $2, spread over the trees
# $1/1 to $1/4: CUDA's libraries, NVIDIA's others, the remaining dependencies and torch itself.
set -eu
cd "$1"
packages=usr/local/lib/python3.11/dist-packages
mkdir root
tar -xzf "$2" -C root
/usr/bin/python3 -m pip install --quiet --no-cache-dir --no-compile --python-version 3.11 --only-binary=:all: \
    --target root/$packages "$3"
# Packages ship a few sources that are not meant to compile.
chroot root find /$packages -name '*.py' -print0 |
    xargs -0 -n 500 -P "$(nproc)" chroot root python3 -m compileall -qq || true
test -d root/$packages/torch/__pycache__

mkdir -p 1/$packages/nvidia 2/$packages 3/$packages 4/$packages
mv root/$packages/nvidia/cu[0-9]* 1/$packages/nvidia
mv root/$packages/nvidia 2/$packages
mv root/$packages/torch* 4/$packages
mv root/$packages/bin 4/usr/local/bin
mv root/$packages/* 3/$packages
rm -rf root
