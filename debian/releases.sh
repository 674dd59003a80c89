# shellcheck shell=bash
# Packages of any Debian release and architecture, unpacked without root and without touching the
# host's own. No maintainer scripts run.

# The board with its compiler, the linters and the relocatable tarball's libraries are this
# release's on every host.
pinned_release=bookworm
# Packages whose libraries are always the host's.
host_runtimes='libc6|libgcc-s1|libstdc\+\+6'

# Prints the codename, or nothing on a system that is neither Debian 12 nor 13.
host_release() {
	# shellcheck disable=SC1091
	(. /etc/os-release && case $ID-${VERSION_ID:-} in
		debian-12) echo bookworm ;;
		debian-13) echo trixie ;;
		esac) 2>/dev/null || true
}

# missing_packages PACKAGE...: those that the host neither has nor provides under another name, as
# an arm64 host's gcc provides gcc-aarch64-linux-gnu.
missing_packages() {
	comm -23 <(printf '%s\n' "$@" | sort -u) \
		<(dpkg-query -W -f '${db:Status-Status} ${Package},${Provides}\n' 2>/dev/null |
			sed -n 's/ ([^)]*)//g; s/^installed //p' | tr -s ', ' '\n' | sort -u)
}

# Where the host's apt has read this suite of Debian from, if it has.
mirror_of() {
	# shellcheck disable=SC2016
	apt-get indextargets --format '$(REPO_URI)' "Codename: $1" 'Origin: Debian' | sed -n '1s,/*$,,p'
}

main_mirror() {
	mirror_of "$(host_release)" | grep . || echo http://deb.debian.org/debian
}

# Mirrors keep it beside the main archive. A root from debootstrap does not list it.
security_mirror() {
	mirror_of "$(host_release)-security" | grep . || echo "$(main_mirror)-security"
}

# use_apt SCRATCH RELEASE ARCHITECTURE: from now on, $apt is such a system with nothing installed.
# The host's hooks are dropped, since they would touch the host's own apt state.
use_apt() {
	apt=$1/apt-$2-$3
	[ ! -d "$apt" ] || return 0
	mkdir -p "$apt"/{lists/partial,archives/partial,none}
	touch "$apt/status"
	cat >"$apt/apt.conf" <<-END
		#clear APT::Architectures;
		#clear APT::Default-Release;
		#clear APT::Update;
		#clear DPkg;
		APT::Architecture "$3";
		APT::Architectures { "$3"; };
		APT::Install-Recommends "false";
		APT::Sandbox::User "$(id -un)";
		Acquire::Languages "none";
		Acquire::Retries "3";
		Dir::Etc::SourceList "$apt/sources.list";
		Dir::Etc::SourceParts "$apt/none";
		Dir::Etc::Preferences "$apt/none/preferences";
		Dir::Etc::PreferencesParts "$apt/none";
		Dir::State "$apt";
		Dir::State::status "$apt/status";
		Dir::Cache "$apt";
		Dir::Cache::pkgcache "pkgcache.bin";
		Dir::Log "$apt";
	END
	list_suite "$(main_mirror)" "$2"
	list_suite "$(security_mirror)" "$2-security"
	apt_get update --error-on=any
}

# list_suite MIRROR CODENAME
list_suite() {
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $1 $2 main" >>"$apt/sources.list"
}

apt_get() {
	apt-get -c "$apt/apt.conf" -qq -y "$@" >&2
}

# unpack DEB ROOT [TAR-OPTION]
unpack() {
	dpkg-deb --fsys-tarfile "$1" | tar -x -C "$2" --keep-directory-symlink --no-same-owner "${@:3}"
}

# dpkg-shlibdeps reads here which package a library of a sysroot is from.
note_libraries() {
	local file

	mkdir -p "$2/DEBIAN"
	for file in shlibs symbols; do
		dpkg-deb --info "$1" $file >>"$2/DEBIAN/$file" 2>/dev/null || true
	done
}

# Absolute links would lead a compiler out of the root.
make_links_relative() {
	local link

	find "$1" -type l -lname '/*' | while read -r link; do
		ln -sfn "$(realpath -ms --relative-to="${link%/*}" "$1$(readlink "$link")")" "$link"
	done
}

# unpack_root ROOT PACKAGE...: with all that they depend on. ROOT/DEBIAN/contents has a line for each
# file: its package, that package's version, and its path.
unpack_root() {
	local root=$1 directory deb owner

	shift
	apt_get install --download-only "$@"
	for directory in bin sbin lib lib64; do
		mkdir -p "$root/usr/$directory"
		ln -s "usr/$directory" "$root/$directory"
	done
	for deb in "$apt"/archives/*.deb; do
		note_libraries "$deb" "$root"
		# shellcheck disable=SC2016
		owner=$(dpkg-deb --show --showformat '${Package} ${Version}' "$deb")
		unpack "$deb" "$root" -v | sed "s,^\.,$owner ," >>"$root/DEBIAN/contents"
		rm "$deb"
	done
	make_links_relative "$root"
}

# unpack_sysroot ROOT RELEASE ARCHITECTURE PACKAGE...: unless it has just those.
unpack_sysroot() {
	local root=$1 work=$1.unfinished

	[ "${*:2}" != "$(cat "$root/DEBIAN/asked" 2>/dev/null)" ] || return 0
	rm -rf "$root" "$work"
	use_apt "$work" "$2" "$3"
	unpack_root "$work/root" "${@:4}"
	echo "${*:2}" >"$work/root/DEBIAN/asked"
	mv "$work/root" "$root"
	rm -r "$work"
}

# list_libraries ROOT: the package, its version and the path of each shared library.
list_libraries() {
	grep -E ' (/usr)?/lib/[^/]+-linux-gnu/[^/]+\.so[.0-9]*$' "$1/DEBIAN/contents"
}

# borrow DIRECTORY PATTERN PACKAGE...: DIRECTORY/bin gets the pinned release's programs whose names
# match. They run on their own libraries, but for the runtimes of C and C++: what they load or start
# may be the host's.
borrow() {
	local target=$1 pattern=$2 work program path

	shift 2
	work=$(mktemp -d "$target.XXXXXX")
	unpack_sysroot "$work/root" $pinned_release "$(dpkg --print-architecture)" "$@"
	mkdir "$work/bin" "$work/lib"
	list_libraries "$work/root" | grep -Ev "^($host_runtimes)(-dev)? " | while read -r _ _ path; do
		ln -sf "../root$path" "$work/lib"
	done
	for program in $(find "$work/root/usr/bin" -mindepth 1 -printf '%f\n' | grep -Ex "$pattern"); do
		wrap "$program" >"$work/bin/$program"
		chmod +x "$work/bin/$program"
	done
	# These linker scripts would lead a cross-compiler to the host's C library.
	find "$work/root/usr" -path '*-linux-gnu/lib/libc.so' -exec sed -i 's,/usr/[^/ ]*/lib/,,g' {} +
	chmod 755 "$work"
	mv -T "$work" "$target"
}

# A compiler for the host's own architecture finds its headers only through --sysroot. The shell's
# PWD would move a traced program's stack.
wrap() {
	local options=''

	# shellcheck disable=SC2016
	[[ $1 != "$(uname -m)"-linux-gnu-g[c+][c+] ]] || options='--sysroot="$top/root" '
	cat <<-END
		#!/bin/sh
		top=\${0%/bin/*}
		unset PWD
		LD_LIBRARY_PATH=\$top/lib exec "\$top/root/usr/bin/$1" $options"\$@"
	END
}
