# Fills $1 with an apt repository of one package, and the list that names it.
# The package does what needs more than one id: it adds a user, and gives files away.
set -eu
cd "$1"
mkdir -p package/DEBIAN package/usr/bin package/var/lib/greeter srv/apt etc/apt
cat >package/DEBIAN/control <<END
Package: greeter
Version: 1.0
Architecture: all
Maintainer: Testbed <testbed@example.invalid>
Description: Prints a greeting
END
cat >package/DEBIAN/postinst <<END
#!/bin/sh -e
useradd --system greeter
chown greeter:greeter /var/lib/greeter
END
printf '#!/bin/sh\necho hello from greeter\n' >package/usr/bin/greeter
chmod 755 package/DEBIAN/postinst package/usr/bin/greeter
chown daemon:daemon package/var/lib/greeter
dpkg-deb --build package srv/apt/greeter.deb
{
    cat package/DEBIAN/control
    echo "Filename: ./greeter.deb"
    echo "Size: $(wc -c <srv/apt/greeter.deb)"
    echo "SHA256: $(sha256sum <srv/apt/greeter.deb | cut -d' ' -f1)"
} >srv/apt/Packages
echo 'deb [trusted=yes] copy:/srv/apt ./' >etc/apt/sources.list
rm -r package
