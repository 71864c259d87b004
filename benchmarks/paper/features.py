"""Tasks on embeddings of texts and images. All embeddings have unit length."""

from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory
from PIL import Image
from sklearn.preprocessing import normalize
lazy import timm
lazy import torch
lazy from sentence_transformers import SentenceTransformer

from benchmarks import datasets
from benchmarks.tasks import Task

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "resnet18.a1_in1k"
IMAGE_BATCH_SIZE = 16
HATEXPLAIN_EMBEDDINGS_FILE = "hatexplain_embeddings.npy"
CELEBA_ATTRIBUTES = ["Male", "Young", "Smiling", "Eyeglasses"]
# The identity columns of Civil Comments that make up each level of each attribute, as the paper's authors group them.
CIVIL_COMMENTS_LEVELS = {
    "gender": {
        "male": ["male"],
        "female": ["female"],
        "other": [
            "transgender",
            "other_gender",
            "heterosexual",
            "homosexual_gay_or_lesbian",
            "bisexual",
            "other_sexual_orientation",
        ],
    },
    "religion": {
        "christian": ["christian"],
        "other": ["jewish", "muslim", "hindu", "buddhist", "atheist", "other_religion"],
    },
    "race": {
        "black": ["black"],
        "white": ["white"],
        "asian": ["asian"],
        "other": ["latino", "other_race_or_ethnicity"],
    },
}


def load_hatexplain(directory: Path) -> Task:
    """Load stored embeddings of the posts, and the groups that annotators marked as their targets."""
    X = np.load(directory / HATEXPLAIN_EMBEDDINGS_FILE).astype(np.float32)
    return Task(X, pd.read_parquet(directory / "hatexplain_attributes.parquet"))


def load_civil_comments(path: Path) -> Task:
    """Embed the comments of a Civil Comments CSV file that mention exactly one level of each attribute."""
    identities = [*columns for levels in CIVIL_COMMENTS_LEVELS.values() for columns in levels.values()]
    table = pd.read_csv(
        path,
        usecols=["comment_text", *identities],
        dtype={"comment_text": str},
        keep_default_na=False,
        na_values=dict.fromkeys(identities, ""),
    )
    mentions = {
        attribute: pd.DataFrame({level: table[columns].gt(0).any(axis=1) for level, columns in levels.items()})
        for attribute, levels in CIVIL_COMMENTS_LEVELS.items()
    }
    is_selected = np.all([indicators.sum(axis=1) == 1 for indicators in mentions.values()], axis=0)
    if not is_selected.any():
        raise ValueError(f"No row of {path} mentions exactly one gender, one religion and one race.")
    sensitive = pd.DataFrame({name: indicators[is_selected].idxmax(axis=1) for name, indicators in mentions.items()})
    return Task(_get_feature_cache().cache(embed_texts)(table["comment_text"][is_selected].tolist()), sensitive)


def load_celeba(directory: Path) -> Task:
    """Embed the images in `img_align_celeba/` that `list_attr_celeba.txt` lists. The directory may hold a subset."""
    table = pd.read_csv(directory / "list_attr_celeba.txt", sep=r"\s+", skiprows=1)  # The file names become the index.
    image_directory = directory / "img_align_celeba"
    table = table[table.index.isin([path.name for path in image_directory.iterdir()])]
    if table.empty:
        raise ValueError(f"{image_directory} has none of the images that list_attr_celeba.txt lists.")
    X = _get_feature_cache().cache(embed_images)([image_directory / name for name in table.index])
    return Task(X, table[CELEBA_ATTRIBUTES].reset_index(drop=True) > 0)


def embed_texts(texts: list[str]) -> np.ndarray:
    return SentenceTransformer(TEXT_MODEL).encode(texts, normalize_embeddings=True)


def embed_images(paths: list[Path]) -> np.ndarray:
    """Return the pooled features of the last layer, after the model's own resizing and normalization."""
    model = timm.create_model(IMAGE_MODEL, pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        batches = [
            model(torch.stack([transform(Image.open(path).convert("RGB")) for path in batch]))
            for batch in batched(paths, IMAGE_BATCH_SIZE, strict=False)
        ]
    return normalize(torch.cat(batches).numpy())


def _get_feature_cache() -> Memory:
    return Memory(datasets.CACHE_DIRECTORY / "features", verbose=0)
