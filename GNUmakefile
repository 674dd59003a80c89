# Shortcuts for a checkout. Where ./configure was run in this directory, its Makefile rules.
ifneq ($(wildcard Makefile),)
include Makefile
else
.PHONY: all check check-long bench dist distcheck
all:
	./bootstrap build
check check-long bench:
	./bootstrap $@
dist distcheck: all
	$(MAKE) -C build/native $@
endif
