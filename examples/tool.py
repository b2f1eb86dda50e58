"""Countersign as a tool: a plain typed function, which is what most agent frameworks take."""

from countersign import Client

client = Client()


def run_code(code: str, language: str = "python") -> str:
    """Run code in a sandbox and return its output. A person must approve it first, which can take a while."""
    block = client.run(code, language, origin="run_code tool")
    return block.output if block.status == "succeeded" else f"{block.output}\n{block.status}: {block.reason}".lstrip()


if __name__ == "__main__":
    print(run_code("print(6 * 7)"))
