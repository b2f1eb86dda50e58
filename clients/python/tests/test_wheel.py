import shutil
import subprocess
import sys
import venv
import zipfile

from support import PACKAGE, ROOT, Case, examples


class Wheel(Case):
    def python(self, *arguments):
        done = subprocess.run([sys.executable, *arguments], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_the_examples_run_from_a_clean_environment(self):
        shutil.copytree(PACKAGE, self.folder / "source")
        self.python("-m", "build", "--no-isolation", "--wheel", "--outdir", "dist", "source")
        shutil.rmtree(self.folder / "source")
        (wheel,) = (self.folder / "dist").iterdir()
        with zipfile.ZipFile(wheel) as archive:
            self.assertLessEqual({"countersign/py.typed", "countersign/autogen/__init__.py"}, set(archive.namelist()))
        venv.create(self.folder / "venv", symlinks=True)
        python = self.folder / "venv/bin/python"
        self.python("-m", "pip", "--python", python, "install", "--no-index", wheel)
        for example in [*examples("python.md"), (ROOT / "examples/tool.py").read_text()]:
            with self.subTest(example):
                self.assertRegex(self.run_approved(example, python, PYTHONPATH=""), r"(?m)\b42$")
