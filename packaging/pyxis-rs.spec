# Packs what `make` has built: run `make rpm`.
%global debug_package %{nil}
%global __brp_compress %{nil}
%global _build_id_links none

Name: pyxis-rs
Version: %{pyxis_version}
Release: 1
Summary: Unprivileged containers for Slurm
License: Apache-2.0
Group: System/Management
Packager: %{pyxis_maintainer}
Conflicts: nvslurm-plugin-pyxis
Obsoletes: nvslurm-plugin-pyxis < 1

%description
A SPANK plugin that runs jobs in containers, and the pyxis command. It is an
independent replacement for NVIDIA's Pyxis and Enroot, and takes their
options, images and settings.

%package enroot
Summary: Enroot as a name for the pyxis command
Group: System/Management
BuildArch: noarch
Requires: %{name} = %{version}-%{release}
Conflicts: enroot

%description enroot
A link that lets scripts written for NVIDIA's Enroot run on pyxis-rs, an
independent replacement for it.

%install
make -C %{pyxis_source} install install-enroot DESTDIR=%{buildroot} prefix=%{_prefix} libdir=%{_libdir} \
    zshdir=%{_datadir}/zsh/site-functions
strip --strip-unneeded %{buildroot}%{_bindir}/pyxis %{buildroot}%{_libdir}/slurm/spank_pyxis.so
gzip -9n %{buildroot}%{_mandir}/man1/*.1
chmod 755 %{buildroot}%{_libdir}/slurm/spank_pyxis.so
install -D -m 644 %{pyxis_source}/LICENSE %{buildroot}%{_datadir}/licenses/%{name}/LICENSE
install -D -m 644 %{pyxis_source}/plugstack/pyxis.toml %{buildroot}%{_sysconfdir}/pyxis/pyxis.toml

%files
%license %{_datadir}/licenses/%{name}
%dir %{_sysconfdir}/pyxis
%config(noreplace) %{_sysconfdir}/pyxis/pyxis.toml
%{_bindir}/pyxis
%dir %{_libdir}/slurm
%{_libdir}/slurm/spank_pyxis.so
%{_datadir}/pyxis
%{_datadir}/bash-completion/completions/pyxis
%{_datadir}/fish/vendor_completions.d/pyxis.fish
%{_datadir}/zsh/site-functions/_pyxis
%doc %{_datadir}/doc/%{name}
%{_mandir}/man1/pyxis*.1*

%files enroot
%{_bindir}/enroot
%{_datadir}/bash-completion/completions/enroot
%{_mandir}/man1/enroot.1*

%changelog
* Fri Dec 25 2026 %{pyxis_maintainer} - %{version}-%{release}
- Release %{version}
