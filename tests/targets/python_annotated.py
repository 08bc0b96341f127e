"""Uses xprobe's annotations; with an argument, as builtins."""

import asyncio
import sys

if not sys.argv[1:]:
    from xprobe import noprofile, profile


def seen():
    pass


def unseen():
    pass


def outside():
    pass


@noprofile
def quiet():
    unseen()
    loud()
    with profile:
        seen()
    unseen()


@profile
def loud():
    seen()
    with noprofile():
        unseen()


@noprofile
def quiet_generator():
    unseen()
    yield
    unseen()


async def quiet_task():
    with noprofile:
        await asyncio.sleep(0)
        unseen()


async def other_task():
    outside()


async def tasks():
    await asyncio.gather(quiet_task(), other_task())


quiet()
for _ in quiet_generator():
    outside()
asyncio.run(tasks())
