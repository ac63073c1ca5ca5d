"""What the drill does to a running sweep. Each fault also checks that it has been felt."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil
from drill_case import PATIENCE, Case, expect, wait_for

WAITING = "Waiting for the store"


def kill_driver(case: Case) -> None:
    _kill_driver(case)
    case.start()


def press_ctrl_c(case: Case) -> None:
    driver = case.driver
    os.killpg(driver.pid, signal.SIGINT)  # as a terminal does
    expect(driver.wait(PATIENCE) == 1, f"Ctrl-C gave the exit status {driver.returncode}")
    expect("Interrupted" in case.told(driver), f"Ctrl-C was not told:\n{case.told(driver)}")
    case.must_resume = True
    case.start()


def cut_checkpoint(case: Case) -> None:
    _kill_driver(case)
    wait_for(lambda: not case.is_training(), "the end of its workers")
    expect(runs := case.checkpoints(), "no run had two checkpoints")
    for *_, newest in runs:
        content = newest.read_bytes()
        newest.write_bytes(content[: case.chance.randrange(len(content))])
    case.must_tell.append("is damaged")
    case.start()


def kill_worker(case: Case) -> None:
    case.chance.choice(case.busy_trainers()).kill()
    case.must_tell.append("is interrupted")


def remove_node(case: Case) -> None:
    assert case.rig
    victim = case.chance.choice(case.busy_trainers())
    expect(case.rig.do("remove_node_of", victim.pid), "no node had the trainer")
    # Meanwhile, so that the sweep has not ended before a further fault.
    case.timers.append(threading.Timer(case.chance.uniform(2, 8), case.rig.do, ["add_node"]))
    case.timers[-1].start()
    wait_for(lambda: "is interrupted" in case.told(), "the driver to miss the node")


def add_node(case: Case) -> None:
    """No fault, but the sweep must take the node up, and then does lose it."""
    assert case.rig
    before = case.busy_trainers()
    for trainer in before:  # so that trials are left for it
        trainer.suspend()
    try:
        case.rig.do("add_node")
        new = wait_for(lambda: set(case.busy_trainers()) - set(before), "a trial on the new node")
    finally:
        for trainer in before:
            trainer.resume()
    expect(case.rig.do("remove_node_of", new.pop().pid), "no node had the trainer")


def fill_disk(case: Case) -> None:
    ballast = Path(case.store.path).parent / "ballast"

    def fill() -> bool:
        with suppress(OSError), ballast.open("ab", buffering=0) as file:
            while file.write(bytes(2**16)):  # what the sweep deletes is taken up again
                pass
        return bool(case.driver) and WAITING in case.told()

    wait_for(fill, "the driver to miss the space")
    time.sleep(case.chance.uniform(1, 5))
    ballast.unlink()


def take_store_away(case: Case) -> None:
    assert case.rig
    case.rig.do("stop_store")
    try:
        wait_for(lambda: case.driver and WAITING in case.told(), "the driver to miss the store")
        time.sleep(case.chance.uniform(1, 5))
    finally:
        case.rig.do("start_store")


def start_second_driver(case: Case) -> None:
    trainers = case.busy_trainers()
    for trainer in trainers:  # so that the first is still at work when the second is up
        trainer.suspend()
    try:
        second = case.start()
        expect(second.wait(PATIENCE) == 2, f"a second driver ran:\n{case.told(second)}")
        expect("is being swept" in case.told(second), case.told(second))
    finally:
        for trainer in trainers:
            with suppress(psutil.Error):
                trainer.resume()


def diverge(case: Case) -> None:
    case.space["lr"].insert(case.chance.randint(1, 3), 1e30)
    case.doomed = "diverged"


def exhaust_memory(case: Case) -> None:
    case.space = {"d_token": [16, 32]}
    case.space["d_token"].insert(case.chance.randint(1, 2), 2**20)  # terabytes of weights
    case.doomed = "out of memory"


def _kill_driver(case: Case) -> None:
    driver = case.driver
    driver.kill()
    driver.wait()
    case.must_resume = True


Fault = Callable[[Case], None]

FAULTS: dict[str, Fault] = {
    "driver killed": kill_driver,
    "Ctrl-C": press_ctrl_c,
    "checkpoint cut off": cut_checkpoint,
    "worker killed": kill_worker,
    "node removed": remove_node,
    "node added": add_node,
    "disk full": fill_disk,
    "store away": take_store_away,
    "second driver": start_second_driver,
    "loss gone NaN": diverge,
    "out of memory": exhaust_memory,
}
IN_THE_SPACE: tuple[Fault, ...] = (
    diverge,
    exhaust_memory,
)  # these are planted before the sweep starts
