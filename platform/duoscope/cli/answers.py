"""Classifications and search hits, as tables for people."""

from typing import Any

from duoscope.cli.printing import say, table


def _likeliest(answer: dict[str, Any]) -> str:
    ranked = sorted(answer["probabilities"].items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {probability:.3f}" for name, probability in ranked[:3])


def classifications(answers: list[dict[str, Any]]) -> None:
    table(
        ["id", "label", "probabilities"],
        [[a["id"], a["label"] or "(unfamiliar)", _likeliest(a)] for a in answers],
    )


def hits(result: dict[str, Any], first: int = 1, *, pictured: bool = True) -> None:
    # The class of a few words alone says little, and only Algorithm 1 uses it.
    if (query := result["query"]) and (pictured or result["fusion"] == "mlr"):
        verdict = "unfamiliar" if query["unfamiliar"] else f"like {query['label']}"
        say(f"The query looks {verdict} ({_likeliest(query)}).")
    if favoured := [name for name, weight in (result["classes"] or {}).items() if weight >= 0.25]:
        say(f"Favouring {' and '.join(favoured)}.")
    if not result["hits"]:
        say("Nothing matches.")
        return
    rows = [
        [
            rank,
            hit["id"],
            f"{hit['score']:.3f}",
            *(f"{share:.3f}" for share in hit["contributions"].values() if len(result["weights"]) > 1),
            hit["label"] or (hit["predicted"] and f"{hit['predicted']}?"),
            hit["caption"] or hit["title"],
        ]
        for rank, hit in enumerate(result["hits"], first)
    ]
    shares = [f"by {name.split('/')[0]}" for name in result["weights"] if len(result["weights"]) > 1]
    table(["#", "id", "score", *shares, "class", "caption"], rows)
