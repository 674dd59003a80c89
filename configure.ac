AC_INIT([backtrail], [0.1.0])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_SRCDIR([common/store/store.h])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_AWK
AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
AC_PROG_RANLIB
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is needed, to find the libraries])])
AC_CACHE_CHECK([for GNU make], [bt_cv_gnu_make],
	[AS_CASE([$(${MAKE-make} --version 2>/dev/null)], [GNU*], [bt_cv_gnu_make=yes], [bt_cv_gnu_make=no])])
AS_IF([test $bt_cv_gnu_make = no], [AC_MSG_ERROR([GNU make is needed])])
AS_IF([test -z "$AWK"], [AC_MSG_ERROR([awk is needed, to make the man pages])])
AC_CHECK_PROGS([PROTOC_GEN_C], [protoc-gen-c])
AC_CHECK_PROGS([PROTOC_C], [protoc protoc-c])
AS_IF([test -z "$PROTOC_GEN_C" || test -z "$PROTOC_C"],
	[AC_MSG_ERROR([protobuf-c's compiler is needed: protoc-gen-c, with protoc or protoc-c])])
AC_ARG_VAR([BPF_CC], [a clang that compiles for BPF])
AC_CHECK_PROGS([BPF_CC], [clang])
AS_IF([test -z "$BPF_CC"], [AC_MSG_ERROR([clang is needed, to compile the daemon's BPF program])])
# The kernel's headers include some of the building machine's own architecture.
AC_SUBST([BPF_CFLAGS], ["-target bpf -O2 -g -Wall -Wextra -Wconversion -Wno-unused-parameter \
-idirafter /usr/include/$(uname -m)-linux-gnu"])
AM_CONDITIONAL([CROSS_COMPILING], [test "x$cross_compiling" = xyes])

PKG_CHECK_MODULES([COMMON], [glib-2.0 >= 2.74 sqlite3 >= 3.40 libzstd nettle json-c])
PKG_CHECK_MODULES([DAEMON], [libsystemd yaml-0.1 libcap libseccomp libbpf >= 1.0])
PKG_CHECK_MODULES([WORKER], [libopencsd >= 1.3.3 libelf libdw inih capstone libprotobuf-c libseccomp zlib])
PKG_CHECK_MODULES([CLIENT], [libsystemd smartcols libprotobuf-c zlib])
PKG_CHECK_MODULES([PUSH], [libcurl >= 7.80])

AC_MSG_CHECKING([whether $BPF_CC compiles for BPF])
echo '#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>' >conftest.c
AS_IF([$BPF_CC $BPF_CFLAGS -c conftest.c -o conftest.o 2>&AS_MESSAGE_LOG_FD], [AC_MSG_RESULT([yes])],
	[AC_MSG_FAILURE([$BPF_CC needs its BPF target, and this machine's headers of Linux and libbpf])])

# NEED_LIBRARY(NAME, LIBRARY, FUNCTION, HEADERS, [OTHER-LIBRARIES]): one of the headers will do.
AC_DEFUN([NEED_LIBRARY], [
	found=no
	m4_foreach_w([header], [$4], [AC_CHECK_HEADER(header, [found=yes])
	])
	AC_CHECK_LIB([$2], [$3], [:], [found=no], [$5])
	AS_IF([test $found = no], [AC_MSG_ERROR([$1 is needed, with its headers])])])

# OpenCSD's pkg-config file leaves out the C interface; libiberty and libpfm4 have none.
given_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $WORKER_CFLAGS"
NEED_LIBRARY([OpenCSD's C interface], [opencsd_c_api], [ocsd_get_version],
	[opencsd/c_api/opencsd_c_api.h], [$WORKER_LIBS])
CPPFLAGS=$given_cppflags
NEED_LIBRARY([libiberty], [iberty], [cplus_demangle], [libiberty/demangle.h demangle.h])
NEED_LIBRARY([libpfm4], [pfm], [pfm_initialize], [perfmon/pfmlib_perf_event.h])
AC_CHECK_HEADER([linux/ioprio.h], [], [AC_MSG_ERROR([the headers of Linux 5.15 or later are needed])])
COMMON_LIBS="$COMMON_LIBS -lpfm"
WORKER_LIBS="-lopencsd_c_api $WORKER_LIBS -liberty"

# The libraries' headers are not held to our warnings.
DEPENDENCY_CFLAGS=$(echo " $COMMON_CFLAGS $DAEMON_CFLAGS $WORKER_CFLAGS $CLIENT_CFLAGS $PUSH_CFLAGS" |
	sed 's/ -I/ -isystem /g')
AC_SUBST([DEPENDENCY_CFLAGS])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "x$enable_werror" = xyes], [AC_SUBST([WERROR], [-Werror])])

# Without a --prefix, the configuration is where a system service's is expected.
AS_IF([test "x$prefix" = xNONE && test "x$sysconfdir" = 'x${prefix}/etc'], [sysconfdir=/etc])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
