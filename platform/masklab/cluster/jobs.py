"""Submitting commands to a cluster's job API."""

import logging
import os
import shlex

from masklab.errors import ConfigError, first_line
from masklab.runs.spec import new_attempt


class Jobs:
    def __init__(self, address: str) -> None:
        from ray.job_submission import JobSubmissionClient

        logging.getLogger("ray.dashboard").setLevel(logging.CRITICAL)
        os.environ["RAY_API_SERVER_ADDRESS"] = address  # Ray lets RAY_ADDRESS overrule an argument
        try:
            self._client = JobSubmissionClient(address)
            jobs = self._client.list_jobs()
        except Exception as error:
            raise ConfigError(
                f"Cannot use Ray's job API at {address}: {first_line(error).rstrip('.')}. "
                "Forward it with `ray dashboard cluster.yaml`, start `masklab head`, or give "
                "--address. It wants the token in ~/.ray/auth_token."
            ) from error
        self._active = {
            job.entrypoint: str(job.submission_id) for job in jobs if not job.status.is_terminal()
        }

    def submit(self, name: str, words: list[str]) -> tuple[str, bool]:
        """The job's id, and whether it is new: the same command may be running already."""
        if (entrypoint := shlex.join(words)) in self._active:
            return self._active[entrypoint], False
        job = self._client.submit_job(
            entrypoint=entrypoint,
            submission_id=f"{name}-{new_attempt()}",
            metadata={"job_name": name},
        )
        return job, True
