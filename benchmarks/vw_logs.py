"""Random logs in Vowpal Wabbit's formats, for the benchmarks of its readers."""

import json

import numpy as np

_DISTINCT = 5000  # events; a longer log repeats them
_WORDS = [f"w{index}" for index in range(1000)]


def _features(rng, n_numbers, n_categories):
    numbers = {f"x{i}": round(rng.normal(), 4) for i in range(n_numbers)}
    return numbers | {f"c{i}": _WORDS[rng.integers(100)] for i in range(n_categories)}


def _text(features):
    return " ".join(f"{k}{'=' if isinstance(v, str) else ':'}{v}" for k, v in features.items())


def _cb(rng):
    return f"{rng.integers(1, 11)}:{-rng.integers(2)}:0.1 |user {_text(_features(rng, 10, 10))}\n"


def _offer(rng):
    ads = [_features(rng, 3, 3) for _ in range(rng.integers(2, 15))]
    return _features(rng, 5, 5), ads, int(rng.integers(len(ads))), -int(rng.integers(2))


def _adf(rng):
    shared, ads, chosen, cost = _offer(rng)
    label = f"0:{cost}:{1 / len(ads):.6f} "
    lines = [f"{label * (at == chosen)}|ad {_text(ad)}\n" for at, ad in enumerate(ads)]
    return f"shared |user {_text(shared)}\n{''.join(lines)}\n"


def _dsjson(rng):
    shared, ads, chosen, cost = _offer(rng)
    chance, event = round(1 / len(ads), 6), rng.bytes(16).hex()
    record = {
        "_label_cost": cost,
        "_label_probability": chance,
        "_label_Action": chosen + 1,
        "_labelIndex": chosen,
        "o": [{"v": -cost, "EventId": event, "ActionTaken": False}],
        "Timestamp": "2021-02-04T16:31:29.2460000Z",
        "Version": "1",
        "EventId": event,
        "a": [(chosen + at) % len(ads) + 1 for at in range(len(ads))],
        "c": {"user": shared, "_multi": [{"_tag": f"ad{i}", "ad": ad} for i, ad in enumerate(ads)]},
        "p": [chance] * len(ads),
    }
    return json.dumps(record, separators=(",", ":")) + "\n"


WRITERS = {"vw": _cb, "vw-adf": _adf, "dsjson": _dsjson}


def write(path, kind, n_events):
    rng = np.random.default_rng(0)
    text = "".join(WRITERS[kind](rng) for _ in range(_DISTINCT))
    with path.open("w") as file:
        for _ in range(n_events // _DISTINCT):
            file.write(text)
