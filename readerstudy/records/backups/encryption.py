"""Passphrase encryption of a backup: scrypt derives the key, and Cobblestone-256 encrypts the zip file as a stream.

The file is `MAGIC`, a random salt, and the ciphertext, which authenticates the header, its chunks' order and its end.
"""

import io
import os
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from cryptography.cobblestone import Cobblestone256Decryptor, Cobblestone256Encryptor
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from django.conf import settings

from readerstudy.common.errors import InputError

MAGIC_PREFIX = b"readerstudy encrypted backup "
# The version fixes the cipher and `SCRYPT_PARAMETERS`.
MAGIC = MAGIC_PREFIX + b"1\n"
SCRYPT_PARAMETERS: dict[str, Any] = {"length": 32, "n": 2**17, "r": 8, "p": 1}
SALT_BYTES = 16
KEY_COMMITMENT_BYTES = 56
CHUNK_BYTES = 2**20
MIN_PASSPHRASE_LENGTH = 12


def _derive_key(passphrase: str, salt: bytes) -> bytes:
    # Systems differ in how they encode an accented letter.
    return Scrypt(salt, **SCRYPT_PARAMETERS).derive(unicodedata.normalize("NFC", passphrase).encode())


class _EncryptingWriter(io.RawIOBase):
    def __init__(self, file: IO[bytes], encryptor: Cobblestone256Encryptor) -> None:
        self.file, self.encryptor = file, encryptor

    def write(self, data: Any) -> int:
        self.file.write(self.encryptor.update(data))
        return len(data)


@contextmanager
def encrypt_stream(file: IO[bytes], passphrase: str) -> Iterator[IO[bytes]]:
    """Yield an unseekable stream that writes its data to `file`, encrypted with `passphrase`."""
    if len(passphrase) < MIN_PASSPHRASE_LENGTH:
        raise InputError(f"The passphrase must have at least {MIN_PASSPHRASE_LENGTH} characters.")
    salt = os.urandom(SALT_BYTES)
    encryptor = Cobblestone256Encryptor(_derive_key(passphrase, salt), context=MAGIC + salt)
    file.write(MAGIC + salt)
    yield cast(IO[bytes], _EncryptingWriter(file, encryptor))
    file.write(encryptor.finalize())


def is_encrypted(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX


@contextmanager
def open_decrypted(path: Path, passphrase: str | None) -> Iterator[IO[bytes]]:
    """Yield the authenticated content of the backup at `path`. A zip file needs seeking, so it is a temporary file.

    That file has no name, so no crash can leave it behind, and it is on the home directory's file system.
    """
    if passphrase is None:
        raise InputError(f"{path} is encrypted. Give its passphrase with --passphrase-file.")
    directory = next(directory for directory in (settings.HOME, *settings.HOME.parents) if directory.exists())
    with path.open("rb") as file, tempfile.TemporaryFile(dir=directory) as plaintext_file:
        if file.read(len(MAGIC)) != MAGIC:
            raise InputError(f"{path} is damaged, or was made by a newer version of readerstudy.")
        salt = file.read(SALT_BYTES)
        decryptor = Cobblestone256Decryptor(_derive_key(passphrase, salt), context=MAGIC + salt)
        try:
            # The first bytes are a commitment to the key, which distinguishes a wrong passphrase from later damage.
            decryptor.update(file.read(KEY_COMMITMENT_BYTES))
        except InvalidTag:
            raise InputError(f"The passphrase is not that of {path}, or the file's header is damaged.") from None
        try:
            while chunk := file.read(CHUNK_BYTES):
                plaintext_file.write(decryptor.update(chunk))
            plaintext_file.write(decryptor.finalize())
        except InvalidTag:
            raise InputError(f"{path} is truncated or damaged. Nothing was restored.") from None
        yield plaintext_file
