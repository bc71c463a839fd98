"""Under torchrun, rank 1 is killed in the first attempt, while its loader's worker lives on."""

import os
import signal
import sys
import time
from pathlib import Path

import spinwire.torch  # noqa: F401
import torch
import torch.distributed as dist

scratch, is_first = Path(os.environ["SCRATCH"]), os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
# torchrun would stop the survivor before it has said what it saw.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
dist.init_process_group("spinwire")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))
loader = torch.utils.data.DataLoader(
    torch.ones(8, 3), num_workers=1, multiprocessing_context="fork"
)
try:
    for step, batch in enumerate(loader):
        loss = model(batch).sum()
        if is_first and (dist.get_rank(), step) == (1, 3):
            # A stopped worker keeps all that it has inherited, until rank 0 has seen the loss.
            [worker] = torch.multiprocessing.active_children()
            (scratch / "worker").write_text(str(worker.pid))
            assert worker.pid
            os.kill(worker.pid, signal.SIGSTOP)
            (scratch / "killed").write_text(str(time.monotonic()))
            os.kill(os.getpid(), signal.SIGKILL)
        loss.backward()
except RuntimeError as error:
    delay = time.monotonic() - float((scratch / "killed").read_text())
    os.kill(int((scratch / "worker").read_text()), signal.SIGKILL)
    (scratch / "seen").write_text(f"after {delay:.3f} s: {error}")
    sys.exit(1)
assert not is_first and model.module.bias.grad == 8
if dist.get_rank() == 0:
    seen = (scratch / "seen").read_text()
    assert "rank 1" in seen and "The group is broken" in seen, seen
    print(f"test torch::a_killed_rank_is_named_and_the_job_restarts ... ok ({seen.split(':')[0]})")
dist.destroy_process_group()
