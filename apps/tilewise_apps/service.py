"""A client of the Open Inference Protocol."""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit

import gevent
import gevent.ssl
import numpy as np
from tritonclient import http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tilewise_apps.basics import Array, Problem, Record, blaming

ABOUT_VERSION = 1
AT_ONCE = 8
"""Requests that are under way, which the server may join."""
LONGEST_MESSAGE = 300
SECONDS_TO_CONNECT = 10
SECONDS_TO_ANSWER = 600

Tensors = dict[str, Array]


class Service:
    def __init__(self, url: str, token: str) -> None:
        gevent.get_hub().NOT_ERROR = (*gevent.hub.Hub.NOT_ERROR, KeyboardInterrupt)
        self.url, self.token = url, token
        self.headers = {"authorization": f"Bearer {token}"} if token else {}
        secure = {"ssl": True, "ssl_context_factory": default_context}
        address = url.removeprefix("http://").removeprefix("https://").rstrip("/")
        with blaming(url, "give an address such as localhost:8000", ValueError):
            parts = urlsplit(f"//{address}")
            if not parts.hostname or parts.port == 0 or "://" in address:
                raise ValueError("this names no server")
            self.client = http.InferenceServerClient(
                address,
                concurrency=AT_ONCE,
                connection_timeout=SECONDS_TO_CONNECT,
                network_timeout=SECONDS_TO_ANSWER,
                **(secure if url.startswith("https://") else {}),
            )

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            with blaming(self.url, "check that the server runs there", OSError, HTTPException):
                yield
        except InferenceServerException as error:
            words = " ".join(str(error.message()).split())[:LONGEST_MESSAGE]
            raise Problem(f"{self.url}: {words}") from error
        except (ValueError, KeyError, TypeError) as error:
            raise Problem(f"{self.url}: this is no inference server; check the address") from error

    def about(self, application: str) -> Record:
        """Names, vocabularies and the like. They are a model's output, so any client gets them."""
        with self.reaching():
            self.client.get_server_metadata(dict(self.headers))
            if not self.client.is_model_ready(f"{application}-about", "", dict(self.headers)):
                raise Problem(
                    f"{self.url} lacks the models of {application}; run `tilewise-apps prepare "
                    f"{application} --models FOLDER` there, and serve that folder"
                )
            output = self.call(f"{application}-about", index=np.zeros(1, np.int64))["about"]
            about: Record = json.loads(output[0])
        if about["version"] != ABOUT_VERSION:
            raise Problem(
                f"the models of {application} are from a later tilewise; upgrade this one"
            )
        return about

    def call(self, model: str, **inputs: Array) -> Tensors:
        return next(self.stream(model, [inputs]))

    def stream(self, model: str, requests: Iterable[Tensors]) -> Iterator[Tensors]:
        """The answers, in order."""
        pending: deque[Any] = deque()
        for inputs in requests:
            tensors = [as_input(name, values) for name, values in inputs.items()]
            pending.append(self.send(model, tensors))
            if len(pending) == AT_ONCE:
                yield self.receive(pending.popleft())
        while pending:
            yield self.receive(pending.popleft())

    def send(self, model: str, tensors: list[Any]) -> Any:
        # The client's own async_infer sleeps for 10 ms, and prints its errors.
        def attempt() -> Any:
            try:
                return self.client.infer(model, tensors, headers=dict(self.headers))
            except Exception as error:
                return error

        return gevent.spawn(attempt)

    def receive(self, call: Any) -> Tensors:
        with self.reaching():
            if isinstance(result := call.get(), Exception):
                raise result
            names = [output["name"] for output in result.get_response()["outputs"]]
            return {name: result.as_numpy(name) for name in names}


def default_context(**_: object) -> Any:
    return gevent.ssl.create_default_context()


def as_input(name: str, values: Array) -> Any:
    tensor = http.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return tensor.set_data_from_numpy(values)
