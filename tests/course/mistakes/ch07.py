"""Wrong answers to chapter 07, each with words that its feedback must contain."""

HOMES = {
    "Socket, Simple, send": "host",
    "IB without GDR, Simple, receive": "host",
    "IB with GDR, Simple, send": "gpu",
    "IB with GDR, LL, send": "host",
    "IB with GDR, LL, receive": "gpu",
    "IB with GDR, LL, PCIe crossings": 3,
}


def sender(slip):
    def proxy(gpu, net, count):
        transmitted = done = 0
        while done < count:
            limit = {"ignores tail": count, "one at a time": min(gpu.tail, done + 1)}.get(slip, gpu.tail)
            if transmitted < limit and (net.isend(transmitted) or slip == "ignores refusal"):
                transmitted += 1
            while slip == "spins" and done < transmitted and not net.test(done):
                pass
            if done < transmitted and net.test(done):
                done += 1
            if slip != "forgets head":
                gpu.head = transmitted if slip == "frees early" else done
            yield

    return proxy


def receiver(slip):
    def proxy(gpu, net, count):
        posted = received = transmitted = 0
        while gpu.head < count:
            free = (gpu.tail if slip == "follows tail" else gpu.head) + (7 if slip == "seven" else 8)
            if posted < (free if slip == "ignores count" else min(count, free)):
                net.irecv(posted)
                posted += 1
            if received < posted and (slip == "flushes early" or net.test(received)):
                net.flush(received)
                received += 1
            if transmitted < received and (slip == "does not wait" or net.flushed(transmitted)):
                gpu.tail = transmitted = transmitted + 1
            yield

    return proxy


MISTAKES = {
    "fifo_homes": [
        (HOMES | {"IB with GDR, LL, send": "gpu"}, "check the flags"),
        (HOMES | {"IB with GDR, LL, receive": "host"}, "kernel that watches"),
        (HOMES | {"IB with GDR, LL, PCIe crossings": 2}, "over it again"),
    ],
    "send_proxy": [
        (sender("ignores tail"), "has not filled"),
        (sender("one at a time"), "under way at once"),
        (sender("ignores refusal"), "has not accepted"),
        (sender("spins"), "until it yields"),
        (sender("forgets head"), "reach gpu.head"),
        (sender("frees early"), "may overwrite"),
    ],
    "recv_proxy": [
        (receiver("follows tail"), "still unread"),
        (receiver("seven"), "off by one"),
        (receiver("ignores count"), "never come"),
        (receiver("flushes early"), "proves nothing"),
        (receiver("does not wait"), "stale data"),
    ],
    "busiest_spine": [
        (lambda qps, spines: 1 / min(qps, spines), "perfect spread"),
        (lambda qps, spines: 1.0, "worst case"),
    ],
    "proxy_channel_limit": [
        (lambda size, k, post, rate: max(1, int(size / (1000 * k * post * rate))), "two messages"),
        (lambda size, k, post, rate: int(size / (2000 * k * post * rate)), "always one"),
        (lambda size, k, post, rate: max(1, round(size / (2000 * k * post * rate))), "Round down"),
    ],
}
