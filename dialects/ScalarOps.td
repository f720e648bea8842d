// Per-thread operations that `arith` and `math` lack.

#ifndef TILE_SCALAR_OPS_TD
#define TILE_SCALAR_OPS_TD

include "TileBase.td"

def Tile_EncodeOp : Tile_Op<"encode", [Pure]> {
  let summary = "Rounds float32 to a float of 8 bits or fewer, saturating, and gives its bits";
  let arguments = (ins AnyType:$value, TypeAttr:$format);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$value `as` $format attr-dict `:` type($value) `to` type($result)";
}

def Tile_DecodeOp : Tile_Op<"decode", [Pure]> {
  let summary = "Widens the bits of a float of 8 bits or fewer to float32";
  let arguments = (ins AnyType:$value, TypeAttr:$format);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$value `as` $format attr-dict `:` type($value) `to` type($result)";
}

def Tile_LookupOp : Tile_Op<"lookup", [Pure]> {
  let summary = "Reads an entry of a constant table";
  let arguments = (ins DenseI32ArrayAttr:$table, I32:$index);
  let results = (outs I32:$result);
  let assemblyFormat = "$index `in` $table attr-dict";
}

def Tile_AssumeOp : Tile_SyncOp<"assume"> {
  let summary = "Lets the compiler rely on a condition";
  let arguments = (ins I1:$condition);
  let assemblyFormat = "$condition attr-dict";
}

def Tile_ShuffleOp : Tile_SyncOp<"shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "Reads a value from another lane, within groups of `width` lanes";
  let arguments = (ins Tile_ShuffleAttr:$kind, AnyType:$value, I32:$lane, Optional<I32>:$members, I64Attr:$width);
  let results = (outs AnyType:$result);
  let assemblyFormat = "`` $kind $value `,` $lane `width` $width (`among` $members^)? attr-dict `:` type($value)";
}

#endif
