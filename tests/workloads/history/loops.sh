# shellcheck shell=sh
# The thousand reloads, where user.sh has no time for them.
# shellcheck source=common.sh
. ./common.sh

record_with 'capture: {sink: etr, kernel: false, memory: 64M}'
./lives reload-loop
snapshot loop
stop_daemon

import_of trbe trbe0 ./lives reload-loop
import_of etr tmc_etr0 ./lives reload-loop
