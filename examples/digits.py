"""Trains a small convolutional network on scikit-learn's 8x8 digits: `python -m examples.digits`."""

import math

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import glasswork as gw
from glasswork import nn, optim

BATCH = 64
EPOCHS = 20
LEARNING_RATE = 0.01


def network():
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        gw.relu,
        nn.Conv2d(16, 32, 3, padding=1),
        gw.relu,
        lambda x: gw.max_pool(x, 2).reshape(x.shape[0], -1),
        nn.Linear(32 * 4 * 4, 10),
    )


def data():
    """Images to train on, images held out, and the labels of each."""
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    return train_test_split(images, digits.target, test_size=0.25, random_state=0, stratify=digits.target)


def loss(model, images, labels):
    return nn.cross_entropy(model(images), labels)


@gw.jit
def train_step(model, optimizer, images, labels):
    """The loss, its gradients and the update are one plan."""
    value, gradients = gw.value_and_grad(loss)(model, images, labels)
    optimizer.step(gradients)
    return value


def main(seed=0):
    gw.random.seed(seed)
    shuffler = np.random.default_rng(seed)
    images, held_images, labels, held_labels = data()
    model = network()
    optimizer = optim.AdamW(model, LEARNING_RATE)
    for epoch in range(EPOCHS):
        optimizer.learning_rate = LEARNING_RATE * (1 + math.cos(math.pi * epoch / EPOCHS)) / 2
        batches = shuffler.choice(len(images), (len(images) // BATCH, BATCH), replace=False)
        losses = [float(train_step(model, optimizer, images[rows], labels[rows])) for rows in batches]
        print(f"epoch {epoch + 1:2}: loss {np.mean(losses):.4f}")
    accuracy = float(gw.mean(gw.argmax(model.eval()(held_images), axis=-1) == held_labels))
    print(f"{accuracy:.1%} of {len(held_labels)} held-out images are right")
    return accuracy


if __name__ == "__main__":
    main()
