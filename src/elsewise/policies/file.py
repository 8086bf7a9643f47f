"""The policy file: safetensors arrays with JSON metadata. ``docs/policy-file.md`` specifies it."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from elsewise.actions.spaces import SPACES
from elsewise.core.errors import DivergenceError, InputError, require
from elsewise.core.files import atomic_write
from elsewise.core.types import Array, PathLike
from elsewise.policies.encoder import Encoder
from elsewise.policies.features import FEATURES
from elsewise.policies.model import PolicyModel
from elsewise.policies.network import NetworkScorer
from elsewise.policies.scorers import SCORERS

FORMAT = "elsewise-policy"
VERSION = 1


def _checksum(description: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def write_policy(model: PolicyModel, path: PathLike) -> None:
    description = json.dumps(
        {
            "actions": {"kind": model.space.kind, "ids": model.space.ids},
            "features": [{"kind": f.kind, **asdict(f)} for f in model.encoder.features],  # type: ignore[call-overload]
            "scorer": model.scorer.kind,
            "greedy": model.is_greedy,
            "explore": model.explore,
            "about": model.about,
        },
        allow_nan=False,
    )
    arrays = {name: np.ascontiguousarray(a) for name, a in model.scorer.arrays().items()}
    metadata = {
        "format": FORMAT,
        "version": str(VERSION),
        "policy": description,
        "sha256": _checksum(description, arrays),
    }
    with atomic_write(path) as stream:
        stream.write(save(arrays, metadata))


def read_policy(path: PathLike, network: Any = None) -> PolicyModel:
    model = _read(path)
    if isinstance(model.scorer, NetworkScorer):
        return replace(model, scorer=model.scorer.bound_to(network, str(path)))
    require(network is None, f"{path} holds its whole model. Load it without a network.")
    return model


def _read(path: PathLike) -> PolicyModel:
    require(Path(path).is_file(), f"There is no policy file at {path}. Check the path.")
    try:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise ValueError("it has no policy in it")
            require(
                int(metadata["version"]) <= VERSION,
                f"{path} is in the newer policy format {metadata['version']}, and this Elsewise "
                f"reads up to format {VERSION}. Upgrade Elsewise.",
            )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["sha256"] != _checksum(metadata["policy"], arrays):
            raise ValueError("its checksum does not match")
        return _model(json.loads(metadata["policy"]), arrays, path)
    except InputError:
        raise
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, DivergenceError) as error:
        raise InputError(
            f"{path} is damaged, or is not a policy file ({error}). Copy it again, or make a new "
            "one with `elsewise learn`."
        ) from None


def _model(described: dict[str, Any], arrays: dict[str, Array], path: PathLike) -> PolicyModel:
    def known(kind: str, registry: dict[str, Any]) -> Any:
        require(kind in registry, f"{path} uses {kind!r}, from a newer Elsewise. Upgrade Elsewise.")
        return registry[kind]

    features = tuple(known(spec.pop("kind"), FEATURES)(**spec) for spec in described["features"])
    actions = described["actions"]
    model = PolicyModel(
        Encoder(features),
        known(actions["kind"], SPACES)(tuple(actions["ids"])),
        known(described["scorer"], SCORERS).from_arrays(arrays),
        described["greedy"],
        described["explore"],
        described["about"],
    )
    if model.scorer.shape != (model.encoder.n_features, len(model.space)):
        raise ValueError("its arrays do not fit its features and actions")
    return model
