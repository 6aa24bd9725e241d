"""Small file systems to fill, or to cut off from their power. Mounting them takes root."""

import errno
import os
import subprocess

_PAGE = 4096
_MOST_PAGES_LEFT = 256


class MountRefused(Exception):
    pass


def _run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)


def _set_up(*command):
    try:
        _run(*command)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = getattr(error, "stderr", error)
        raise MountRefused(f"a test disk cannot be mounted here: {cause}".strip()) from None


class Folder:
    def __init__(self, path, mib=0):
        self.path = path
        path.mkdir()

    def recover(self):
        """From the fault that it was dealt."""

    def close(self):
        pass


class SmallDisk(Folder):
    def __init__(self, path, mib):
        super().__init__(path)
        _set_up("mount", "-t", "tmpfs", "-o", f"size={mib}m", "tmpfs", path)
        self._filler = path / "filler"

    def fill(self, chance):
        """Leaves a few pages, more often few than many."""
        self.leave(round(_MOST_PAGES_LEFT**chance) - 1)

    def leave(self, pages):
        with self._filler.open("wb") as file:
            while (free := os.statvfs(self.path).f_bavail - pages) > 0:
                try:
                    os.posix_fallocate(file.fileno(), file.seek(0, os.SEEK_END), free * _PAGE)
                except OSError as error:
                    if error.errno != errno.ENOSPC:  # which only means that a writer was quicker
                        raise

    def recover(self):
        self._filler.unlink(missing_ok=True)

    def close(self):
        _run("umount", "--lazy", self.path)


class LoopDisk(Folder):
    """ext4 in a file, which has only what was synced: the rest is still in the page cache."""

    def __init__(self, path, mib):
        super().__init__(path)
        self._image = path.with_suffix(".img")
        _set_up("mkfs.ext4", "-q", "-b", _PAGE, self._image, f"{mib}M")
        self._mount()

    def recover(self):
        """Call it when no process is left. The copy's journal is replayed, as after a boot."""
        copy = self._image.with_suffix(".copy")
        _run("cp", "--sparse=always", self._image, copy)
        self.close()
        copy.replace(self._image)
        self._mount()

    def close(self):
        _run("umount", "--lazy", self.path)

    def _mount(self):
        # Neither a timer nor ext4's care for renamed files may stand in for a missing fsync.
        options = "loop,commit=600,noauto_da_alloc"
        _set_up("mount", "-o", options, self._image, self.path)


DISKS = {"signals": Folder, "full-disk": SmallDisk, "power-cut": LoopDisk}
