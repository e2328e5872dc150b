# make rpm fills in the version, and puts the source beside this file.

# The libraries get a directory of their own, which is also all that a container has to mount.
%global home %{_prefix}/lib/greenboost
%global settings BUILD=build PREFIX=%{_prefix} LIBDIR=%{home} PKGCONFIGDIR=%{_libdir}/pkgconfig

Name:           greenboost
Version:        @VERSION@
Release:        1%{?dist}
Summary:        Extends an NVIDIA GPU's VRAM with RAM
License:        GPL-2.0-only
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64
BuildRequires:  gawk gcc make nbdkit-devel
Suggests:       %{name}-dkms nbd nbdkit-server

%description
GreenBoost lets unmodified CUDA programs, such as llama.cpp, ollama and
PyTorch, run models that are larger than the GPU. It needs NVIDIA's driver,
and no CUDA toolkit.

This package has the command, the library that it preloads and the C API.
With nbdkit and nbd it can also use idle VRAM as swap.

%package dkms
Summary:        Kernel module that sets RAM aside for GreenBoost
BuildArch:      noarch
Requires:       dkms
Requires(preun): dkms
Recommends:     %{name}

%description dkms
GreenBoost extends an NVIDIA GPU's VRAM with RAM. This optional module sets
that RAM aside in huge pages, and hands it out as dma-bufs.

This package has the source, which DKMS builds for each kernel from Linux 6.1
on whose headers are installed.

%prep
%autosetup

%build
%set_build_flags
%make_build %{settings}

%install
make %{settings} DESTDIR=%{buildroot} install install-dkms
install -t %{buildroot}%{home} packaging/turn-off
# rpmbuild strips a library, and lists what it needs, only if it is executable.
chmod 755 %{buildroot}%{home}/*.so*

%preun
[ "$1" != 0 ] || %{home}/turn-off

# An upgrade runs the old package's preun after the new one's post, so the module is added later
# still. A kernel without headers is no reason to fail: dkms says so, and builds it once it can.
%posttrans dkms
dkms install %{name}/%{version} || :

%preun dkms
dkms remove %{name}/%{version} --all || :

%files
%license LICENSE
%{_bindir}/greenboost
%{home}/
%{_includedir}/greenboost*.h
%{_libdir}/pkgconfig/greenboost.pc
%{_prefix}/lib/systemd/system/greenboost-*.service
%{_prefix}/lib/udev/rules.d/60-greenboost-swap.rules
%{_datadir}/bash-completion/completions/greenboost
%{_datadir}/zsh/site-functions/_greenboost
%doc %{_datadir}/doc/greenboost/
%{_mandir}/man1/greenboost*.1*

%files dkms
%license LICENSE
/usr/src/%{name}-%{version}/
%{_prefix}/lib/udev/rules.d/60-greenboost.rules
