AM_CPPFLAGS = -include config.h -I$(top_srcdir) $(DEPENDENCY_CFLAGS) \
	-DPKGLIBEXECDIR='"$(pkglibexecdir)"' -DSBINDIR='"$(sbindir)"' -DSYSCONFDIR='"$(sysconfdir)"'
# The decoder's loops stall on vector loads of fields that they have just stored one by one.
AM_CFLAGS = -std=gnu11 -pthread -fno-tree-slp-vectorize -Wall -Wextra -Wconversion -Wshadow \
	-Wformat=2 -Wmissing-prototypes -Wstrict-prototypes -Wvla $(WERROR)
AM_LDFLAGS = -Wl,--as-needed
ARFLAGS = cr

bin_PROGRAMS =
sbin_PROGRAMS =
pkglibexec_PROGRAMS =
check_PROGRAMS =
noinst_LIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

# Each program is a main file over one library, which unit tests link too.
common_ldadd = libcommon.a $(COMMON_LIBS) -lm
daemon_ldadd = libdaemon.a $(common_ldadd) $(DAEMON_LIBS)
worker_ldadd = libworker.a $(common_ldadd) $(WORKER_LIBS)
client_ldadd = libclient.a $(common_ldadd) $(CLIENT_LIBS)

noinst_LIBRARIES += libcommon.a libdaemon.a libworker.a libclient.a

include common/local.am
include daemon/local.am
include daemon/worker/local.am
include client/local.am
include completion/local.am
include man/local.am
include systemd/local.am
include tests/local.am

.DELETE_ON_ERROR:

# The tarball holds every file of the project, whether or not a rule above names it.
dist-hook:
	$(srcdir)/list-files >$(distdir)/.files
	tar -c -C $(srcdir) --anchored $(addprefix --exclude=,$(check_PROGRAMS) $(CLEANFILES)) \
		-T $(abspath $(distdir))/.files -f $(abspath $(distdir))/.tar
	tar -x -C $(distdir) --skip-old-files --no-same-owner -f $(distdir)/.tar
	rm $(distdir)/.files $(distdir)/.tar

AM_DISTCHECK_CONFIGURE_FLAGS = --enable-werror
