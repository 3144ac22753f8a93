# Runs in the guest, and makes it a site of one node. Homes are on NFS, and so is /data/sets, which is
# mounted when it is first used.
busybox ip address add 127.0.1.1/8 dev lo # Slurm's getaddrinfo does not count 127.0.0.1.
mkdir -p /srv/nfs/home /srv/nfs/sets /srv/nfs/shared /shared /data /etc/pyxis /etc/slurm/plugstack.conf.d
echo sample >/srv/nfs/sets/file
for user in alice bob; do
    useradd --no-log-init --home-dir /home/$user $user
    install -d -m 700 -o $user -g $user /srv/nfs/home/$user
done
echo '/srv/nfs localhost(rw,async,root_squash,no_subtree_check,fsid=0)' >/etc/exports
printf '%s\n' '[nfsd]' grace-time=10 lease-time=10 >/etc/nfs.conf
systemctl start nfs-server
for name in home shared; do mount -t nfs4 localhost:/$name /$name; done
if [ -e /etc/auto.master ]; then
    echo '/data /etc/auto.data' >/etc/auto.master
    echo 'sets -fstype=nfs4,port=2049 localhost:/sets' >/etc/auto.data
    systemctl restart autofs
else
    systemd-mount --quiet --automount=yes --type=nfs4 localhost:/sets /data/sets
fi

for minor in 0 1 2 3; do mknod -m 666 /dev/nvidia$minor c 195 $minor; done
mknod -m 666 /dev/nvidiactl c 195 255
echo 'Name=gpu File=/dev/nvidia[0-3]' >/etc/slurm/gres.conf
printf 'Constrain%s=yes\n' Devices RAMSpace SwapSpace Cores >/etc/slurm/cgroup.conf
cp /host/slurm.conf /etc/slurm

echo '{"version": "0.1", "storage": {"filesystem": {"rootdirectory": "/host"}}, "http": {"addr": "127.0.0.1:5000"}}' \
    >/run/registry.yml
systemd-run --quiet docker-registry serve /run/registry.yml
dpkg --install /host/pyxis-rs.deb
printf '%s\n' '[registries]' 'default = "localhost:5000"' 'hosts."localhost:5000".plain_http = true' >/etc/pyxis/pyxis.toml
echo 'include /usr/share/pyxis/pyxis.conf' >/etc/slurm/plugstack.conf
systemctl start munge slurmctld slurmd
until sinfo --noheader --format=%T | grep -qx idle; do sleep 1; done
