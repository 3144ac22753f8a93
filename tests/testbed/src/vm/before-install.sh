# Prepares the empty root $1 for a kernel: a small initramfs, and no drivers for real hardware.
set -eu
cd "$1"
mkdir -p etc/initramfs-tools/conf.d usr/share/initramfs-tools/modules.d etc/dpkg/dpkg.cfg.d
printf '%s\n' MODULES=list COMPRESS=gzip >etc/initramfs-tools/conf.d/testbed
printf '%s\n' virtio_pci virtio_blk ext4 crc32c_generic 9p 9pnet_virtio >usr/share/initramfs-tools/modules.d/testbed
printf 'path-exclude=*/kernel/%s/*\n' drivers/gpu drivers/media drivers/net drivers/scsi drivers/usb sound \
    >etc/dpkg/dpkg.cfg.d/testbed
