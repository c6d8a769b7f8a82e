"""Our PPO and TD3 beside Stable-Baselines3, SBX and Rejax, on the work in peers/work.py.

Run it on an idle machine: PyTorch's threads spin, and slow down fortyfold beside other work.
"""

import functools

from peers.environments import run

# Runs that have all solved Pendulum differ by up to this much, of the 1,000 that there is to gain.
RETURN_TOLERANCE = 25


@functools.cache
def measured(library, work):
    match library:
        case "sb3":
            return run("sb3", "peers.pendulum_sb3", work, "stable_baselines3")
        case "sbx":
            return run("sbx", "peers.pendulum_sb3", work, "sbx")
    return run(library, f"peers.pendulum_{library}", work)


def against(work, peers, target):
    """Our speed over the fastest peer's. It counts only if we learned as much from those steps."""
    ours, theirs = measured("steadyhand", work), {peer: measured(peer, work) for peer in peers}
    if ours["return"] < max(peer["return"] for peer in theirs.values()) - RETURN_TOLERANCE:
        raise RuntimeError(f"we learned less: {ours} against {theirs}")
    ratio = ours["steps_per_s"] / max(peer["steps_per_s"] for peer in theirs.values())
    return {"ratio": ratio, "target": target, "steadyhand": ours, **theirs}


def wide_td3():
    """Also our share of what the matrix products alone would allow."""
    row = against("td3-256", ["rejax"], 1.5)
    ceiling = run("steadyhand", "peers.ceiling")["updates_per_s"]
    share = row["steadyhand"]["steps_per_s"] / ceiling
    return row | {"ceiling_updates_per_s": ceiling, "of_ceiling": share}


def large_buffer():
    speeds = run("steadyhand", "peers.pendulum_steadyhand", "full-buffers")
    return {"ratio": speeds["1000000"] / speeds["100000"], "target": 1.0, "updates_per_s": speeds}


ROWS = {
    "ppo-10-epochs-vs-rejax": lambda: against("ppo-10", ["rejax"], 3),
    "ppo-10-epochs-vs-sb3": lambda: against("ppo-10", ["sb3"], 10),
    "ppo-4-epochs-vs-rejax": lambda: against("ppo-4", ["rejax"], 3),
    "ppo-4-epochs-vs-sb3": lambda: against("ppo-4", ["sb3"], 10),
    "td3-64-vs-rejax-and-sbx": lambda: against("td3-64", ["rejax", "sbx"], 2),
    "td3-64-full-1M-buffer-vs-100k": large_buffer,
    "td3-256-vs-rejax": wide_td3,
}
