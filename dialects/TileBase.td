// The Tile dialect, with its types and attributes.

#ifndef TILE_BASE_TD
#define TILE_BASE_TD

include "Annotations.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::mlir::tile";
  let summary = "Tile programs: buffers in a scope, and operations on whole tiles";
  let description = [{
    The body of a `tile.kernel` is the code of one thread. Scalar code uses `arith`, `math` and `scf`.
    Operations on whole tiles are *collective*: every thread of the current range reaches them together.

    Buffers carry signedness in their element type (`i8` is signed, `ui8` is not), and values are signless.
    An element narrower than 16 bits, other than a bool, travels as an `i8`.

    Besides the attributes that each op lists, there are these. Any other `tile.*` attribute is an error.

    | Attribute | On | Value | Meaning |
    |---|---|---|---|
    }] # !interleave(!foreach(each, Tile_Annotations,
        "| `" # each.name # "` | " # each.on # " | " # each.value.summary # " | " # each.summary # " |"), "\n    ");
  let extraClassDeclaration = [{
    struct Annotation {
      ::llvm::StringRef name, on, value;
      bool (*allows)(::mlir::Attribute value);
    };
    /// The rows of Annotations.td. It is a template so that it can name the dialect's own attributes.
    template <typename PlaceAttr> static ::llvm::ArrayRef<Annotation> annotations() {
      static const Annotation rows[] = {
    }] # !interleave(!foreach(each, Tile_Annotations,
        "{\"" # each.name # "\", \"" # each.on # "\", \"" # each.value.summary #
        "\", [](::mlir::Attribute value) { return " # each.value.condition # "; }}"), ",\n") # [{
      };
      return rows;
    }
  }];
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let useDefaultTypePrinterParser = 1;
  let useDefaultAttributePrinterParser = 1;
}

// ODS alone declares an op's effects: on each buffer operand, and by the traits below. Python reads them here.
class Tile_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::mlir::tile";
}

// Every thread of the current range reaches the op together.
def Tile_Collective : Tile_Trait<"Collective">;
// By this op a program orders its threads itself.
def Tile_Synchronizes : Tile_Trait<"Synchronizes">;
// What others did before some signal of theirs comes before all that follows this op.
def Tile_Acquires : Tile_Trait<"Acquires">;
// Others may take this op as a signal that all before it is done.
def Tile_Releases : Tile_Trait<"Releases">;
// An engine makes the op's accesses, through the asynchronous proxy, and they end at a later wait.
def Tile_ByEngine : Tile_Trait<"ByEngine">;

class Tile_Read<Constraint type> : Arg<type, "", [MemRead]>;
class Tile_Written<Constraint type> : Arg<type, "", [MemWrite]>;
class Tile_Updated<Constraint type> : Arg<type, "", [MemRead, MemWrite]>;

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

// Orders other operations, so nothing may move across it or delete it.
class Tile_SyncOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, !listconcat(traits, [MemoryEffects<[MemRead, MemWrite]>])>;

class Tile_Enum<string name, string summary, list<string> cases>
    : I32Enum<name, summary, !foreach(i, !range(cases), I32EnumCase<"k_" # cases[i], i, cases[i]>)> {
  let cppNamespace = "::mlir::tile";
}

class Tile_EnumAttr<EnumInfo info, string mnemonic> : EnumAttr<Tile_Dialect, info, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

def Tile_Scope : Tile_Enum<"Scope", "where a buffer lives",
    ["global", "shared", "fragment", "local", "mbarrier", "tmem"]>;
def Tile_Combiner : Tile_Enum<"Combiner", "how two values combine",
    ["add", "max", "min", "max_nan", "min_nan", "and", "or", "xor", "exchange"]>;
def Tile_Order : Tile_Enum<"Order", "memory order", ["relaxed", "acquire", "release", "acq_rel", "seq_cst"]>;
def Tile_Eviction : Tile_Enum<"Eviction", "cache eviction hint", ["evict_normal", "evict_first", "evict_last"]>;
def Tile_Policy : Tile_Enum<"Policy", "how warps share an accumulator", ["square", "full_row", "full_col"]>;
def Tile_Shuffle : Tile_Enum<"Shuffle", "which lane a shuffle reads", ["index", "xor", "up", "down"]>;
def Tile_WorkPolicy : Tile_Enum<"WorkPolicy", "how blocks get their tiles", ["one", "stride", "counter", "cancel"]>;
def Tile_PipelineKind : Tile_Enum<"PipelineKind", "a pipeline's protocol", ["ring", "loan", "groups", "turns"]>;

def Tile_CombinerAttr : Tile_EnumAttr<Tile_Combiner, "combiner">;
def Tile_OrderAttr : Tile_EnumAttr<Tile_Order, "order">;
def Tile_EvictionAttr : Tile_EnumAttr<Tile_Eviction, "eviction">;
def Tile_PolicyAttr : Tile_EnumAttr<Tile_Policy, "policy">;
def Tile_ShuffleAttr : Tile_EnumAttr<Tile_Shuffle, "shuffle">;
def Tile_WorkPolicyAttr : Tile_EnumAttr<Tile_WorkPolicy, "work_policy">;
def Tile_PipelineKindAttr : Tile_EnumAttr<Tile_PipelineKind, "pipeline_kind">;

defvar Tile_Positive = ConfinedAttr<I64Attr, [IntPositive]>;
defvar Tile_Natural = ConfinedAttr<I64Attr, [IntNonNegative]>;
defvar Tile_TwoNumbers = ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>;

class Tile_OneOf<list<string> words> : StringBasedAttr<
    CPred<"::llvm::isa<::mlir::StringAttr>($_self) && ::llvm::is_contained<::llvm::StringRef>({\"" #
          !interleave(words, "\", \"") # "\"}, ::llvm::cast<::mlir::StringAttr>($_self).getValue())">,
    "one of " # !interleave(words, ", ")>;

// Who sees accesses in order. The "system" is every device, and the host.
defvar Tile_Reach = Tile_OneOf<["block", "device", "system"]>;
defvar Tile_CopyInstruction = Tile_OneOf<["tma", "cp_async", "sync"]>;

def Tile_PlaceAttr : AttrDef<Tile_Dialect, "Place"> {
  let mnemonic = "place";
  let summary = "Where a schedule puts a statement";
  let description = [{
    `#tile.place<role = "producer", stage = 1, order = 4>`. With no `role` the program's own threads run it. In a
    loop, a statement runs one trip behind those of the stage before. Each step runs its statements in `order`.
  }];
  let parameters = (ins OptionalParameter<"::mlir::StringAttr">:$role, DefaultValuedParameter<"int64_t", "0">:$stage,
                        OptionalParameter<"std::optional<int64_t>">:$order);
  let assemblyFormat = "`<` struct(params) `>`";
}

def Tile_RoleAttr : AttrDef<Tile_Dialect, "Role"> {
  let mnemonic = "role";
  let summary = "Threads that run their own part of a schedule";
  let description = [{ A role of one thread gets a warp. `registers` is the budget of each of its threads. }];
  let parameters = (ins "::mlir::StringAttr":$name, "int64_t":$threads,
                        OptionalParameter<"std::optional<int64_t>">:$registers);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def Tile_LayoutAttr : AttrDef<Tile_Dialect, "Layout"> {
  let mnemonic = "layout";
  let summary = "A map from hardware position to element";
  let description = [{
    A fragment or a parallel loop is placed by thread and slot, and a shared buffer by offset. Each position is
    cut into mixed-radix digits, least significant first. The digit `4:2*d1` takes 4 values, and each step adds 2
    to coordinate 1. The digit `2:0` moves no coordinate: it replicates. A position is a hole if a coordinate
    falls outside the shape, or if its thread lies before `first` or beyond the digits.

    ```mlir
    #tile.layout<16x8, thread = [4:2*d1, 8:1*d0], slot = [2:1*d1, 2:8*d0]>
    #tile.layout<64x64, offset = [64:1*d1, 64:1*d0], xor = [56, 3]>
    #tile.layout<3, table = dense<[[2], [0], [-1], [1]]> : tensor<4x1xi32>>
    ```

    With `xor = [mask, shift]`, offset `o` is stored at `o ^ ((o >> shift) & mask)`. A layout with no such form
    is a `table` of row-major element numbers, with -1 for a hole.
  }];
  // Digits are flat triples of extent, stride and dimension.
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "int64_t":$first,
                        ArrayRefParameter<"int64_t">:$thread, ArrayRefParameter<"int64_t">:$slot,
                        ArrayRefParameter<"int64_t">:$offset, ArrayRefParameter<"int64_t">:$swizzle,
                        "bool":$distributed, "::mlir::DenseIntElementsAttr":$table);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// One past the last thread that a distributed layout can use.
    int64_t getThreadEnd() const;
  }];
}

def Tile_PredicateAttr : AttrDef<Tile_Dialect, "Predicate"> {
  let mnemonic = "predicate";
  let summary = "The threads that take part in a parallel loop";
  let description = [{
    `#tile.predicate<32 to 96, mod 4 below 1>` holds thread `t` if `32 <= t < 96` and `(t - 32) % 4 < 1`.
  }];
  // Terms are flat pairs of period and limit.
  let parameters = (ins "int64_t":$first, "int64_t":$end, ArrayRefParameter<"int64_t">:$terms);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
}

def Tile_PointerType : TypeDef<Tile_Dialect, "Pointer"> {
  let mnemonic = "ptr";
  let summary = "an address in global memory";
}

def Tile_PipelineType : TypeDef<Tile_Dialect, "Pipeline"> {
  let mnemonic = "pipeline";
  let summary = "a pipeline";
}

def Tile_BufferType : TypeDef<Tile_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "a buffer";
  let description = [{
    `!tile.buffer<128x64xf16, shared>`. The scope is `global`, `shared` (one for each block), `fragment` (one
    tile spread over the threads' registers), `local` (one for each thread), `mbarrier` or `tmem` (the matrix
    engine's tensor memory). Only a global buffer may have a dynamic extent.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$shape, "::mlir::Type":$elementType, "Scope":$scope);
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    size_t getRank() const { return getShape().size(); }
    /// The type of the value that a load gives.
    ::mlir::Type getValueType() const;
  }];
}

def Tile_Index : AnyTypeOf<[I32, I64]>;

#endif
