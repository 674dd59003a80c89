// Serves requests until it is ended. Nearly all of their time is in plantedSlow.
const fs = require("fs");

function plantedSlow() {
  let total = 0;
  for (let number = 0; number < 50000000; number++) total = (total * 31 + number) | 0;
  return total;
}

function handleRequest() {
  return plantedSlow() + 1;
}

for (;;) fs.writeSync(1, `served ${handleRequest()}\n`);
