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

# OpenCSD's pkg-config file leaves out the C interface; libiberty and libpfm4 have none.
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
