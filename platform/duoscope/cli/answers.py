"""Classifications and search hits, as tables for people."""

from duoscope.cli.printing import say, table
from duoscope.results.answers import Classification, Hit, Prediction, SearchResult

#: A class that weighs less than this in a search is not worth a mention.
_LEAST_FAVOUR = 0.25
_MOST_FRAMES_NAMED = 12


def classifications(answers: list[Classification]) -> None:
    rows = [[answer["id"], _verdict(answer), _likeliest(answer)] for answer in answers]
    table(["id", "label", "probabilities"], rows)
    for answer in answers:
        for finding, frames in answer.get("findings", {}).items():
            say(f"{answer['id']} shows {finding} in {_frame_list(answer['id'], frames)}.")


def _frame_list(volume: str, frames: list[str]) -> str:
    names = [frame.removeprefix(f"{volume}#frame=") for frame in frames[:_MOST_FRAMES_NAMED]]
    others = len(frames) - len(names)
    return f"frames {', '.join(names)}" + (f" and {others:,} more" if others else "")


def _verdict(prediction: Prediction) -> str:
    if prediction["unfamiliar"]:
        return "(unfamiliar)"
    if "labels" in prediction:
        return ", ".join(prediction["labels"] or ["(no finding)"])
    if "grade" in prediction:
        return f"{prediction['label']} (expected {prediction['grade']:.2f})"
    return str(prediction["label"])


def _likeliest(prediction: Prediction) -> str:
    ranked = sorted(prediction["probabilities"].items(), key=lambda pair: -pair[1])
    findings = prediction.get("labels") or []
    shown = [(name, probability) for place, (name, probability) in enumerate(ranked) if place < 3 or name in findings]
    return ", ".join(f"{name} {probability:.3f}" for name, probability in shown)


def hits(result: SearchResult, first: int = 1, *, pictured: bool = True) -> None:
    """Print a page of hits, numbered from `first`. `pictured` says whether the query had an image."""
    query = result["query"]
    # The class of a few words alone says little, and only Algorithm 1 uses it.
    if query and (pictured or result["fusion"] == "mlr"):
        verdict = "unfamiliar" if query["unfamiliar"] else f"like {_verdict(query)}"
        say(f"The query looks {verdict} ({_likeliest(query)}).")
    favoured = [name for name, weight in (result["classes"] or {}).items() if weight >= _LEAST_FAVOUR]
    if favoured:
        say(f"Favouring {' and '.join(favoured)}.")
    if not result["hits"]:
        say("Nothing matches.")
        return
    # A lone feature's share would only repeat the score.
    features = list(result["weights"]) if len(result["weights"]) > 1 else []
    headers = ["#", "id", "score", *(f"by {name.split('/')[0]}" for name in features), "class", "caption"]
    table(headers, [[rank, *_cells(hit, features)] for rank, hit in enumerate(result["hits"], first)])


def _cells(hit: Hit, features: list[str]) -> list[str | None]:
    shares = [f"{hit['contributions'][name]:.3f}" for name in features]
    guess = f"{hit['predicted']}?" if hit["predicted"] else None
    return [hit["id"], f"{hit['score']:.3f}", *shares, hit["label"] or guess, hit["caption"] or hit["title"]]
