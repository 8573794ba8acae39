"""Data sets of our own rows, laid out as the Hub's are."""

import json

import pandas as pd


def write(data_dir, name, config, suffix="parquet", **splits):
    folder = data_dir / name
    folder.mkdir(parents=True, exist_ok=True)
    for split, rows in splits.items():
        getattr(pd.DataFrame(rows), f"to_{suffix}")(folder / f"{split}.{suffix}", index=False)
    files = [{"split": split, "path": f"{split}.{suffix}"} for split in splits]
    card = json.dumps([{"config_name": config or "default", "data_files": files}])
    (folder / "README.md").write_text(f"---\nconfigs: {card}\n---\n")
    return data_dir


def arc_rows(prefix, count, labels="ABCD"):
    return [
        {
            "id": f"{prefix}{n}",
            "question": f"{prefix} question {n}?",
            "choices": {"text": [f"option {label}" for label in labels], "label": list(labels)},
            "answerKey": labels[n % len(labels)],
        }
        for n in range(count)
    ]
