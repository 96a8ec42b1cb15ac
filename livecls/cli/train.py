"""Train, calibrate and evaluate a model on your own audio. Rerun the command to resume."""

import argparse
from functools import partial
from typing import TYPE_CHECKING, Any

from livecls.cli import options as flags

if TYPE_CHECKING:
    from livecls.model_format.archive import ModelFile
    from livecls.output_file import OutputFile

EXAMPLES = """
  livecls train clips/                                a folder for each class of sound
  livecls train words/ --start-from vqccm             new labels, from 20 clips each
  livecls train words.csv --task keywords --minutes 10
  livecls train ESC-50/ --model bcnn --preset paper
  livecls train clips/ --model vqccm --set codebook=0 --set memory=64
  torchrun --nproc-per-node 2 -m livecls train clips/
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from livecls.models.registry import list_architectures

    flags.add_data_flags(parser)
    add_flag = parser.add_argument
    add_flag("--model", choices=list_architectures(), help="default: vqccm")
    add_flag(
        "--preset", choices=("live", "paper"), help="default: live, which is light and streams"
    )
    add_flag(
        "--task", choices=("keywords", "sounds", "scenes"), help="default: inferred from the data"
    )
    add_flag(
        "--labels",
        type=flags.parse_comma_separated,
        help="the classes to name; the rest are unknown",
    )
    add_assignments = partial(add_flag, type=flags.parse_assignment, action="append", default=[])
    add_assignments(
        "--set",
        type=flags.parse_network_option,
        metavar="OPTION=VALUE",
        help="an option of the network; repeatable",
    )
    add_assignments("--class-weight", metavar="LABEL=W", help="default: all weigh 1; repeatable")
    add_flag("--augment", action=argparse.BooleanOptionalAction, help="add reverb, noise and more")
    add_flag(
        "--start-from", metavar="MODEL", help="fine-tune this model, with the same or new labels"
    )
    add_flag("--seed", type=int, help="default: 0")
    add_flag(
        "--compute", choices=("auto", "cpu", "cuda", "mps"), default="auto", help="where to train"
    )
    add_flag("--name", help="the model's name (default: from --out or DATA)")
    add_flag("--out", metavar="FILE", help="the model file (default: NAME.livecls)")
    add_flag("--overwrite", action="store_true", help="replace that file if it is a model")


def run_command(options: argparse.Namespace) -> None:
    from pathlib import Path

    from livecls.cli.context import get_cache_directory, require_train_extra
    from livecls.cli.rendering import print_card
    from livecls.datasets.recipe_datasets import read_recipe
    from livecls.errors import SettingsError
    from livecls.file_kinds import FileKind
    from livecls.model_format.archive import MODEL_SUFFIX, ModelFile
    from livecls.model_format.lookup import find_model
    from livecls.output_file import OutputFile
    from livecls.text import format_shell_command
    from livecls.training.fine_tuning import get_inherited_values
    from livecls.training.job import validate_recipe
    from livecls.training.recipe import merge_tables
    from livecls.training.registry import get_training_architecture

    data_path, cache_directory = Path(options.data), get_cache_directory(options)
    origin = options.recipe or "train"
    file_values, dataset_specs = read_recipe(options.recipe) if options.recipe else ({}, [])
    default_name = Path(options.out).stem if options.out else data_path.resolve().stem
    base_model = (
        ModelFile.read(find_model(options.start_from, options.task)) if options.start_from else None
    )
    inherited_values = get_inherited_values(base_model) if base_model else {}
    recipe_values = merge_tables(
        {"name": default_name, **inherited_values}, file_values, _build_recipe_overrides(options)
    )
    initial_recipe = validate_recipe(recipe_values, origin=origin)
    compute = options.compute
    if get_training_architecture(initial_recipe.architecture).is_closed_form:
        if compute in ("cuda", "mps"):
            raise SettingsError(f"ASNet trains only on the CPU. Omit --compute {compute}.")
        compute = "cpu"
    default_filename = initial_recipe.name.replace("/", "-").replace("\\", "-") + MODEL_SUFFIX
    output = OutputFile(
        options.out or default_filename,
        FileKind.MODEL,
        flag="--out",
        overwrite=options.overwrite,
        other_paths=(data_path, options.recipe, cache_directory),
    )
    with require_train_extra():
        from livecls.training.distributed import open_distributed_context
        from livecls.training.job import prepare_job, print_job_summary
        from livecls.training.pipeline import calibrate_model, finalize_model, fit_model

        with open_distributed_context(compute) as distributed_context:
            with distributed_context.run_local_main_first():
                recipe, splits = prepare_job(
                    data_path,
                    recipe_values,
                    dataset_specs,
                    origin=origin,
                    cache_directory=cache_directory,
                    group_pattern=options.group,
                    base_model=base_model,
                )
            if distributed_context.is_main_process:
                print_job_summary(recipe, splits)
            trained_model = fit_model(
                recipe,
                splits,
                cache_directory=cache_directory,
                context=distributed_context,
                base_model=base_model,
            )
        if not distributed_context.is_main_process:
            return
        model_file = finalize_model(calibrate_model(trained_model, recipe, splits), recipe, splits)
    save_trained_model(model_file, output)
    print_card(model_file.card)
    print(f"\nListen with: livecls --model {format_shell_command(output.path.absolute())}")


def save_trained_model(model_file: "ModelFile", output: "OutputFile") -> None:
    """Write `model_file` to `output`.

    If another process wrote `output` during training, save to a new path and raise `ModelError`.
    """
    import secrets

    from livecls.errors import ModelError

    with output.acquire_lock():
        if output.has_changed():
            fallback_path = output.path.with_stem(f"{output.path.stem}-{secrets.token_hex(4)}")
            model_file.write(fallback_path)
            raise ModelError(
                f"{output.path} was written by another process during training. "
                f"The new model is in {fallback_path} instead."
            )
        with output.open_writer() as file:
            model_file.write_archive(file)


def _build_recipe_overrides(options: argparse.Namespace) -> dict[str, Any]:
    """Return the flags that were set, as nested recipe tables."""
    from livecls.cli.context import get_budget_overrides, omit_unset

    return omit_unset(
        name=options.name,
        architecture=options.model,
        preset=options.preset,
        task=options.task,
        labels=options.labels,
        network=dict(options.set),
        training=omit_unset(
            augment=options.augment, seed=options.seed, class_weights=dict(options.class_weight)
        )
        | get_budget_overrides(options),
    )
