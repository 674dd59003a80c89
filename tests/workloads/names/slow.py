"""Serves requests until it is ended. Nearly all of their time is in planted_slow."""


def planted_slow():
    total = 0
    for number in range(1000000):
        total += number * number
    return total


def handle_request():
    return planted_slow() + 1


while True:
    handle_request()
    print("served", flush=True)
