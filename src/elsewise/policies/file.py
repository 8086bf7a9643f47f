"""The policy file: safetensors arrays with JSON metadata. ``docs/policy-file.md`` specifies it."""

import hashlib
import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from scipy import sparse

from elsewise.actions.spaces import SPACES
from elsewise.core.errors import DivergenceError, InputError, require
from elsewise.core.files import atomic_write
from elsewise.core.types import Array, PathLike
from elsewise.policies.design import Design
from elsewise.policies.encoder import FEATURES, Encoder
from elsewise.policies.menu import Menu
from elsewise.policies.model import PolicyModel
from elsewise.policies.network import NetworkScorer
from elsewise.policies.scorers import SCORERS, SINCE_VERSION_3

FORMAT = "elsewise-policy"
VERSION = 3
_MENU = "menu."


def _checksum(description: str, arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(arrays):
        digest.update(arrays[name].tobytes())
    return digest.hexdigest()


def _described(encoder: Encoder) -> list[dict[str, Any]]:
    return [{"kind": f.kind, **asdict(f)} for f in encoder.features]  # type: ignore[call-overload]


def _stored_arrays(stored: Design) -> dict[str, Array]:
    rows = stored.sparse
    arrays = {"dense": stored.dense, "data": rows.data, "indices": rows.indices}
    return {_MENU + name: array for name, array in (arrays | {"indptr": rows.indptr}).items()}


def _stored_design(arrays: dict[str, Array], n_actions: int, n_features: int) -> Design:
    dense, *parts = (arrays.pop(_MENU + name) for name in ("dense", "data", "indices", "indptr"))
    rows = sparse.csr_array(tuple(parts), shape=(n_actions, n_features - dense.shape[-1]))
    rows.check_format()
    if dense.ndim != 2 or len(dense) != n_actions:
        raise ValueError("its actions' features do not fit its actions")
    return Design(dense, rows)


def _oldest_version(model: PolicyModel) -> str:
    """That can hold the policy, so that older readers open what they can."""
    if type(model.scorer) in SINCE_VERSION_3:
        return "3"
    has_vw = any(feature.kind == "vw" for feature in model.encoder.features)
    return "2" if model.menu or has_vw else "1"


def write_policy(model: PolicyModel, path: PathLike) -> None:
    described = {
        "actions": {"kind": model.space.kind, "ids": model.space.ids},
        "features": _described(model.encoder),
        "scorer": model.scorer.kind,
        "greedy": model.is_greedy,
        "explore": model.explore,
        "about": model.about,
    }
    arrays = model.scorer.arrays()
    if menu := model.menu:
        features = _described(menu.encoder)
        described["menu"] = {"action": menu.action, "features": features, "known": menu.known}
        described["supported"] = model.supported
        arrays = arrays | (_stored_arrays(menu.stored) if menu.stored else {})
    description = json.dumps(described, allow_nan=False)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    metadata = {
        "format": FORMAT,
        "version": _oldest_version(model),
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

    def encoder(specs: list[dict[str, Any]]) -> Encoder:
        return Encoder(tuple(known(spec.pop("kind"), FEATURES)(**spec) for spec in specs))

    actions, menu = described["actions"], None
    space = known(actions["kind"], SPACES)(tuple(actions["ids"]))
    if spec := described.get("menu"):
        menu = Menu(spec["action"], encoder(spec["features"]), spec["known"])
        if len(space):
            menu = replace(menu, stored=_stored_design(arrays, len(space), menu.encoder.n_features))
    model = PolicyModel(
        encoder(described["features"]),
        space,
        known(described["scorer"], SCORERS).from_arrays(arrays),
        described["greedy"],
        described["explore"],
        described["about"],
        menu,
        described.get("supported"),
    )
    n_scores = menu.encoder.n_features if menu else len(space)
    if model.scorer.shape != (model.encoder.n_features, n_scores):
        raise ValueError("its arrays do not fit its features and actions")
    return model
