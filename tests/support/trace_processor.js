// Usage: node trace_processor.js DIRECTORY
//
// Runs the WebAssembly trace processor of a Perfetto UI, which expects to be a web worker. Its
// requests come from standard input, and its replies go to standard output.
"use strict";

const fs = require("fs"), path = require("path"), vm = require("vm");
const read = name => fs.readFileSync(path.join(process.argv[2], name));

// Errors while parsing are sent to the console, and must not mix with the replies.
console.log = console.error;
Object.assign(globalThis, {
  self: globalThis, importScripts() {}, location: { href: "" },
  XMLHttpRequest: class {
    open(method, name) { this.response = read(name); }
    send() {}
  },
});
vm.runInThisContext(read("engine_bundle.js").toString());

// It finishes starting in a promise.
setImmediate(() => {
  const replies = [], port = { postMessage: reply => replies.push(reply) };
  self.onmessage({ data: port });
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
  process.stdout.write(Buffer.concat(replies));
});
