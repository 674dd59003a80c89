-- Usage: luajit hot.lua FIFO...
-- Compiles a loop that calls a C function, and runs it 5,000 more times.
local ffi = require("ffi")
ffi.cdef("void lua_step(int); int getpid(void);")
local library = ffi.load("./liblua.so")

-- LuaJIT writes a perf map only if it was built to, so do that here.
local util = require("jit.util")
local map = io.open("/tmp/perf-" .. ffi.C.getpid() .. ".map", "w")
jit.attach(function(what, trace)
	if what == "stop" then
		local code, address = util.tracemc(trace)
		map:write(string.format("%x %x TRACE_%d\n", address, #code, trace))
		map:flush()
	end
end, "trace")

local function hot(times)
	for i = 1, times do
		library.lua_step(i)
	end
end

local function meet(fifo)
	io.open(fifo):read("*a")
end

for _ = 1, 50 do
	hot(200)
end
hot(5000)
meet(arg[1])
meet(arg[2])
