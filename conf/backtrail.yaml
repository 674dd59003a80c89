# Backtrail's configuration. Every key is optional; the values shown are the defaults.
# Check it with `backtraild --check-config`, and apply it with `systemctl reload backtrail`.

# capture:
#   mode: auto          # trace, sampled (samples and waits), or auto: all that the machine can do
#   frequency: 97       # samples a second on each CPU
#   sink: auto          # auto, trbe or etr
#   cpus: all           # or a list: [0-15, 32]
#   memory: 256M        # for the trace rings and one snapshot; left unset, it grows with the CPUs
#   scope: none         # or {unit: nginx}, or {cgroup: /kubepods.slice}: trace only that
#   timestamps: auto    # auto, dense, sparse or off
#   spe: auto           # off, or {period: 65536, load_filter: true}; left unset, it needs mode auto
#   kernel: true
#   guests: false
#   keep_awake: auto    # true, false, or auto: where deep idle would lose the trace

# Counted on every CPU and saved with each session; none by default. `backtrail events` lists them.
# counters: [cpu_cycles, inst_retired, l1d_cache_refill]

# store:
#   max_age: 14d
#   max_size: 10%       # left unset, it is also at most 20G
#   keep_free: 15%      # left unset, it is also at most 4G

# Servers to ask for the names of stripped code. They learn which builds run here.
# symbols:
#   debuginfod: none    # or a list of URLs

# limits:
#   overall: 60/h
#   daily_bytes: 8G

# This list replaces the default rules, which are its first two.
triggers:
  - name: crash
    signal: [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP, SIGSYS]
  - name: application
    application: true
  # - name: slow-request
  #   function: {image: /usr/bin/server, name: handle_request, slower_than: 20ms}
  #   limit: 3/h
  # - name: memory-stall
  #   pressure: {resource: memory, stall: 150ms, window: 2s}
  # - name: out-of-memory
  #   tracepoint: oom:mark_victim
