// Code that the compiler cannot look into: inline assembly, and calls of C++ functions.

#ifndef TILE_FOREIGN_OPS_TD
#define TILE_FOREIGN_OPS_TD

include "TileBase.td"

// What the ops that may have effects share.
class Tile_ForeignOp<string mnemonic> : Tile_SyncOp<mnemonic, [AttrSizedOperandSegments]> {
  dag common = (ins Variadic<AnyType>:$inputs, Variadic<Tile_Index>:$indices,
                    Tile_Read<Variadic<Tile_BufferType>>:$reads, Tile_Updated<Variadic<Tile_BufferType>>:$writes,
                    OptionalAttr<Tile_OrderAttr>:$order, UnitAttr:$repeatable, UnitAttr:$by_engine);
  string effects = [{
    `(` $inputs `)` (`at` custom<Indices>($indices, type($indices))^)?
    (`reads` `(` $reads^ `:` type($reads) `)`)? (`writes` `(` $writes^ `:` type($writes) `)`)?
    attr-dict `:` functional-type($inputs, $outputs)
  }];
  let results = (outs Variadic<AnyType>:$outputs);
}

def Tile_AsmOp : Tile_ForeignOp<"asm"> {
  let summary = "Runs assembly text on this thread";
  let description = [{
    In `text`, `%0` and on are the results and then the inputs. An input that is a buffer stands for the address of an
    element, and takes the next of `indices`, one for each dimension. `tied` has, for each result, the input whose
    register it takes over, or -1. `constraints` has one of LLVM's letters for each result and input, with commas
    between them; an empty one follows from the type.

    It may touch any part of the buffers that it `reads` and `writes`, and no other. With an `order` it acquires or
    releases. If it is `repeatable`, every thread that shares an iteration of a parallel loop runs it, and else one.
    With `by_engine` it may also have an engine touch its shared buffers.
  }];
  let arguments = !con((ins StrAttr:$text, OptionalAttr<StrAttr>:$constraints, OptionalAttr<DenseI64ArrayAttr>:$tied),
                       common);
  let assemblyFormat = "$text " # effects;
}

def Tile_PureAsmOp : Tile_Op<"pure_asm", [Pure]> {
  let summary = "A `tile.asm` whose results depend on its inputs alone, and which does nothing else";
  let arguments = (ins StrAttr:$text, OptionalAttr<StrAttr>:$constraints, OptionalAttr<DenseI64ArrayAttr>:$tied,
                       Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$outputs);
  let assemblyFormat = "$text `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
}

def Tile_CallOp : Tile_ForeignOp<"call"> {
  let summary = "Calls a C++ function on this thread";
  let description = [{
    `callee` is C++ text, which may have template arguments, and is looked up in the kernel's `tile.sources`.
    `signature` has the language's type of the result, and then of each argument. Once the call is compiled, `symbol`
    names its function in the kernel's `tile.linked`. With `only_by_engine` the thread itself touches none of its shared
    buffers. All else is as for `tile.asm`.
  }];
  let arguments = !con((ins StrAttr:$callee, StrArrayAttr:$signature, OptionalAttr<StrAttr>:$symbol,
                            UnitAttr:$only_by_engine), common);
  let assemblyFormat = "$callee " # effects;
}

def Tile_PureCallOp : Tile_Op<"pure_call", [Pure]> {
  let summary = "A `tile.call` whose result depends on its inputs alone, and which does nothing else";
  let arguments = (ins StrAttr:$callee, StrArrayAttr:$signature, OptionalAttr<StrAttr>:$symbol,
                       Variadic<AnyType>:$inputs);
  let results = (outs Variadic<AnyType>:$outputs);
  let assemblyFormat = "$callee `(` $inputs `)` attr-dict `:` functional-type($inputs, $outputs)";
}

#endif
