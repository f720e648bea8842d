// The loop over tiles, and the pipelines through which the parts of a schedule hand buffers to each other.

#ifndef TILE_SCHEDULE_OPS_TD
#define TILE_SCHEDULE_OPS_TD

include "TileBase.td"

def Tile_WorkLoopOp : Tile_Op<"work_loop", [SingleBlock, NoTerminator, NoRegionArguments, RecursiveMemoryEffects]> {
  let summary = "Runs its body for each tile that falls to this block";
  let description = [{
    The tiles are the points of the kernel's grid, and `tile.block_id` in the body gives the current one. The `policy`
    hands them out: `one` to each block, or to persistent blocks by a static `stride` or from an atomic `counter`.
    With `cancel` a block is launched for each tile, and one that has finished cancels another and takes its tile.

    They start in order of `x`, `y` and `z`, unless they are rasterized in bands of `panel` rows, or columns if
    `panel_by_column`, or go `longest_first`: that has the axis along which their work changes, and 1 if it rises or
    else -1.

    With `pair`, the two blocks of a cluster take tiles that lie a distance apart along an axis, and it has that axis
    and distance. They do so in calls where the extent allows it and that have `fewest_to_pair` tiles. With
    `ping_pong`, two teams of the program's threads take alternate tiles.
  }];
  let arguments = (ins Tile_WorkPolicyAttr:$policy, OptionalAttr<Tile_Positive>:$panel, UnitAttr:$panel_by_column,
                       OptionalAttr<Tile_TwoNumbers>:$longest_first, OptionalAttr<Tile_TwoNumbers>:$pair,
                       OptionalAttr<Tile_Positive>:$fewest_to_pair, UnitAttr:$ping_pong);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "`` $policy attr-dict-with-keyword $body";
  let hasVerifier = 1;
}

def Tile_TeamIdOp : Tile_Op<"team_id", [Pure]> {
  let summary = "1 on the second copy of a kernel's `team_threads`, and 0 on the first";
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_WorkspaceOp : Tile_Op<"workspace", [Pure]> {
  let summary = "The address of global memory that only this launch uses";
  let description = [{ If it is `zeroed` it holds zeros when the launch starts, and must again when it ends. }];
  let arguments = (ins Tile_Positive:$bytes, UnitAttr:$zeroed);
  let results = (outs Tile_PointerType:$result);
  let assemblyFormat = "$bytes attr-dict";
}

def Tile_PlacedOp : Tile_SyncOp<"placed"> {
  let summary = "Gives the place that the program asks for to the statements from here to the next such op";
  let arguments = (ins OptionalAttr<Tile_PlaceAttr>:$place);
  let assemblyFormat = "(qualified($place)^)? attr-dict";
}

def Tile_DiscardOp : Tile_SyncOp<"discard"> {
  let summary = "Makes a buffer's contents undefined, so that a new value starts here";
  let arguments = (ins Tile_Written<Tile_BufferType>:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer))";
}

def Tile_RetireOp : Tile_SyncOp<"retire"> {
  let summary = "Says that the gemms which have been waited for read these buffers up to here";
  let arguments = (ins Tile_Read<Variadic<Tile_BufferType>>:$buffers);
  let assemblyFormat = "$buffers attr-dict `:` qualified(type($buffers))";
}

def Tile_PipelineOp : Tile_SyncOp<"pipeline", [AttrSizedOperandSegments]> {
  let summary = "Hands `depth` versions of some buffers from a producer to its consumers";
  let description = [{
    | Kind | Protocol |
    |---|---|
    | `ring` | The producer acquires a slot and commits it; each consumer waits for it and releases it |
    | `loan` | The owner commits; the borrower waits and releases; the owner acquires again |
    | `groups` | The same threads commit their asynchronous moves and wait for them |
    | `turns` | `depth` teams of `team_threads` each acquire a token and commit it to the next |

    Where `multicast` is true both blocks of a pair fill each slot, and so both release it to both. A `pair` ring is
    filled by the first block of a pair for both. The token of `turns` `carries` the consumers' places in some rings.
  }];
  let arguments = (ins Tile_PipelineKindAttr:$kind, StrAttr:$label, Tile_Positive:$depth,
                       Variadic<Tile_BufferType>:$buffers, Optional<I1>:$multicast, Optional<I32>:$team,
                       Variadic<Tile_PipelineType>:$carries, OptionalAttr<Tile_Positive>:$team_threads,
                       UnitAttr:$pair);
  let results = (outs Tile_PipelineType:$result);
  let assemblyFormat = [{
    `` $kind $label `depth` $depth (`multicast` $multicast^)? (`team` $team^)? (`carries` $carries^)? attr-dict
    (`holds` $buffers^ `:` qualified(type($buffers)))?
  }];
  let hasVerifier = 1;
}

class Tile_PipelineBlockingOp<string mnemonic> : Tile_SyncOp<mnemonic> {
  let results = (outs I32:$slot);
  let assemblyFormat = "$pipeline attr-dict";
}

class Tile_PipelineSignalOp<string mnemonic> : Tile_SyncOp<mnemonic> {
  let arguments = (ins Tile_PipelineType:$pipeline, Optional<I32>:$slot, UnitAttr:$after_copies, UnitAttr:$after_moves,
                       UnitAttr:$after_gemms);
  let assemblyFormat = "$pipeline (`[` $slot^ `]`)? attr-dict";
}

def Tile_PipelineAcquireOp : Tile_PipelineBlockingOp<"pipeline_acquire"> {
  let summary = "Waits until the next slot of a pipeline is free, and gives it";
  let description = [{ If it is for an `engine`, only the thread that issues the engine's work waits. }];
  let arguments = (ins Tile_PipelineType:$pipeline, UnitAttr:$engine);
}

def Tile_PipelineCommitOp : Tile_PipelineSignalOp<"pipeline_commit"> {
  let summary = "Hands a slot to the consumers, once the work on it has ended";
  let description = [{ That is the threads' own work, or their bulk copies, asynchronous moves or gemms. }];
}

def Tile_PipelineWaitOp : Tile_PipelineBlockingOp<"pipeline_wait"> {
  let summary = "Waits until the next slot of a pipeline is committed, and gives it";
  let description = [{ Among `groups`, that leaves `pending` later ones unfinished. }];
  let arguments = (ins Tile_PipelineType:$pipeline, UnitAttr:$engine, OptionalAttr<Tile_Natural>:$pending);
}

def Tile_PipelineReleaseOp : Tile_PipelineSignalOp<"pipeline_release"> {
  let summary = "Hands a slot back to the producer, once the work on it has ended";
}

#endif
