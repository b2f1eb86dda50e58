"""Countersign as a tool: a plain typed function, which is what most agent frameworks take."""

from countersign.tools import CodeRunner

runner = CodeRunner(origin="the example tool")
run_code = runner.tool()

if __name__ == "__main__":
    print(run_code("print(6 * 7)", reason="to show that it works"))
    runner.close()
