"""TD3 updates a second at 256 x 256, if two cores did nothing but its large matrix products."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

# Target actor 1, target critics 2, critics 3 each; every second update, actor 3 and critic 2.
PRODUCTS_PER_UPDATE = 11.5
CHAIN = 400


@jax.jit
def chain(rotation):
    return jax.lax.fori_loop(0, CHAIN, lambda _, x: x @ rotation, rotation)


def main():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(256, 256)))[0].astype("f")
    seconds = []
    with ThreadPoolExecutor(2) as pool:
        for _ in range(12):
            start = time.perf_counter()
            list(pool.map(lambda x: chain(x).block_until_ready(), [rotation] * 2))
            seconds.append(time.perf_counter() - start)
    products = 2 * CHAIN / statistics.median(seconds[1:])
    print(json.dumps({"updates_per_s": round(products / PRODUCTS_PER_UPDATE)}))


if __name__ == "__main__":
    main()
