"""`bsbs export`."""

from pathlib import Path

from torch import nn

from lightning_bsbs.cli.parser import Parser
from lightning_bsbs.errors import UsageError, require, require_extra
from lightning_bsbs.model.loading import load
from lightning_bsbs.nets import Network


def main(args: list[str]) -> int:
    parser = Parser(prog="bsbs export")
    parser.add_argument("--ckpt_path", type=str, required=True, help="The model: RUN/checkpoints/best.ckpt.")
    parser.add_argument("--output", type=str, default="model.onnx", help="The file to write.")
    parser.add_argument("--overwrite", type=bool, default=False, help="Replace an existing --output.")
    parser.add_argument("--model.net", type=Network | nn.Module | str | None, help="A network of your own.")
    parser.add_aim()
    parser.add_mix()
    config = parser.read(args)
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    from lightning_bsbs.export import export
    from lightning_bsbs.export.script import needs_script, script_beside

    output = Path(config.output).expanduser()
    require(output.suffix.lower() == ".onnx" and not output.is_dir(), "--output", config.output, "a .onnx file")
    predictor = load(config.ckpt_path, parser.instantiate(config).model.net)
    for file in [script_beside(output), output] if needs_script(predictor.known_data) else [output]:
        if file.exists() and not config.overwrite:
            raise UsageError(f"--output {file} exists already. Name another file, or add --overwrite true.")
    predictor = predictor.aiming(config.model.aim, config.model.costs).at_mix(config.mix)
    print(export(predictor, output), *filter(None, [predictor.calibrator.shortfall]), sep="\n")
    return 0
