// The Python module `tilec._mlir._mlir_libs._tilec_ir`: the questions that passes ask of the IR most often. Each takes
// several calls of MLIR's own bindings, which make a Python object for every step on the way. `tilec.ir` documents them.

#include "CApi.h"

#include "mlir-c/BuiltinTypes.h"
#include "mlir/Bindings/Python/IRCore.h"

#include <unordered_map>
#include <unordered_set>

namespace nb = nanobind;
using namespace mlir::python::MLIR_BINDINGS_PYTHON_DOMAIN;

static MlirOperation rawOf(PyOperationBase &op) { return op.getOperation().get(); }

static PyMlirContextRef &contextOf(PyOperationBase &op) { return op.getOperation().getContext(); }

static MlirStringRef refOf(nb::handle text) {
  auto view = nb::cast<std::string_view>(text);
  return {view.data(), view.size()};
}

static llvm::StringRef nameOf(MlirOperation op) {
  MlirStringRef name = mlirIdentifierStr(mlirOperationGetName(op));
  return {name.data, name.length};
}

namespace {

/// Picks ops by name. No names stand for all.
class Names {
public:
  explicit Names(nb::tuple texts) {
    for (nb::handle text : texts)
      names.emplace_back(nb::cast<std::string_view>(text));
  }

  bool pick(MlirOperation op) const { return names.empty() || llvm::is_contained(names, nameOf(op)); }

private:
  std::vector<llvm::StringRef> names;
};

} // namespace

/// What `opview` gives, without calling the class's `__new__` and `__init__` through Python.
static nb::object viewOf(PyOperationRef op) {
  std::optional<nb::object> type = PyGlobals::get().lookupOperationClass(nameOf(op->get()));
  nb::object view = nb::inst_alloc(type ? nb::handle(*type) : nb::type<PyOpView>());
  new (nb::inst_ptr<PyOpView>(view)) PyOpView(op.getObject());
  nb::inst_mark_ready(view);
  return view;
}

static nb::object viewOf(PyMlirContextRef &context, MlirOperation op) {
  return mlirOperationIsNull(op) ? nb::none() : viewOf(PyOperation::forOperation(context, op));
}

static nb::object objectOf(PyMlirContextRef &context, MlirValue value) {
  if (mlirValueIsAOpResult(value))
    return nb::cast(PyOpResult(PyOperation::forOperation(context, mlirOpResultGetOwner(value)), value));
  MlirOperation home = mlirBlockGetParentOperation(mlirBlockArgumentGetOwner(value));
  return nb::cast(PyBlockArgument(PyOperation::forOperation(context, home), value));
}

/// Plain data as Python has it. Any other attribute stays one.
static nb::object objectOf(PyMlirContextRef &context, MlirAttribute attr) {
  auto tupleOf = [&](intptr_t size, auto element) {
    nb::list elements;
    for (intptr_t n = 0; n < size; ++n)
      elements.append(element(attr, n));
    return nb::tuple(elements);
  };
  if (mlirAttributeIsABool(attr))
    return nb::bool_(mlirBoolAttrGetValue(attr));
  if (mlirAttributeIsAInteger(attr)) {
    MlirType type = mlirAttributeGetType(attr);
    if (mlirTypeIsAIndex(type) || mlirIntegerTypeIsSignless(type))
      return nb::int_(mlirIntegerAttrGetValueInt(attr));
    return mlirIntegerTypeIsSigned(type) ? nb::int_(mlirIntegerAttrGetValueSInt(attr))
                                         : nb::int_(mlirIntegerAttrGetValueUInt(attr));
  }
  if (mlirAttributeIsAString(attr))
    return nb::str(mlirStringAttrGetValue(attr).data, mlirStringAttrGetValue(attr).length);
  if (mlirAttributeIsAFloat(attr))
    return nb::float_(mlirFloatAttrGetValueDouble(attr));
  if (mlirAttributeIsAUnit(attr))
    return nb::bool_(true);
  if (mlirAttributeIsADenseI64Array(attr))
    return tupleOf(mlirDenseArrayGetNumElements(attr), mlirDenseI64ArrayGetElement);
  if (mlirAttributeIsADenseI32Array(attr))
    return tupleOf(mlirDenseArrayGetNumElements(attr), mlirDenseI32ArrayGetElement);
  return nb::cast(PyAttribute(context, attr));
}

/// `root` and the ops inside it, in program order. MLIR's frames let no exception through, so this calls no Python.
static std::vector<MlirOperation> opsIn(PyOperationBase &root) {
  std::vector<MlirOperation> found;
  auto visit = [](MlirOperation op, void *into) {
    static_cast<decltype(found) *>(into)->push_back(op);
    return MlirWalkResultAdvance;
  };
  mlirOperationWalk(rawOf(root), visit, &found, MlirWalkPreOrder);
  return found;
}

template <typename Visit>
static void forEachBlock(MlirOperation op, Visit visit) {
  for (intptr_t n = 0; n < mlirOperationGetNumRegions(op); ++n)
    for (MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(op, n)); !mlirBlockIsNull(block);
         block = mlirBlockGetNextInRegion(block))
      visit(block);
}

static void defineNesting(nb::module_ &module) {
  module.def("walk", [](PyOperationBase &root, nb::tuple wanted) {
    Names names(wanted);
    nb::list found;
    for (MlirOperation op : opsIn(root))
      if (names.pick(op))
        found.append(viewOf(contextOf(root), op));
    return found;
  });

  module.def("blocks_of", [](PyOperationBase &op) {
    nb::list found;
    forEachBlock(rawOf(op), [&](MlirBlock block) { found.append(PyBlock(op.getOperation().getRef(), block)); });
    return found;
  });

  module.def("ops_of", [](PyBlock &block, nb::tuple unwanted) {
    block.checkValid();
    Names names(unwanted);
    nb::list found;
    for (auto op = mlirBlockGetFirstOperation(block.get()); !mlirOperationIsNull(op); op = mlirOperationGetNextInBlock(op))
      if (unwanted.empty() || !names.pick(op))
        found.append(viewOf(block.getParentOperation()->getContext(), op));
    return found;
  });

  module.def("enclosing", [](PyOperationBase &op, nb::tuple wanted) {
    Names names(wanted);
    MlirOperation outer = mlirOperationGetParentOperation(rawOf(op));
    while (!mlirOperationIsNull(outer) && !names.pick(outer))
      outer = mlirOperationGetParentOperation(outer);
    return viewOf(contextOf(op), outer);
  });

  module.def("is_inside", [](PyOperationBase &op, PyOperationBase &outer) {
    MlirOperation inner = rawOf(op), wanted = rawOf(outer);
    while (!mlirOperationIsNull(inner) && inner.ptr != wanted.ptr)
      inner = mlirOperationGetParentOperation(inner);
    return !mlirOperationIsNull(inner);
  });
}

static void defineUses(nb::module_ &module) {
  module.def("home_of", [](PyValue &value) { return viewOf(value.getParentOperation()); });

  module.def("definer", [](PyValue &value) {
    return mlirValueIsAOpResult(value) ? viewOf(value.getParentOperation()) : nb::none();
  });

  module.def("has_uses", [](PyValue &value) { return !mlirOpOperandIsNull(mlirValueGetFirstUse(value)); });

  module.def("is_unused", [](PyOperationBase &op) {
    for (intptr_t n = 0; n < mlirOperationGetNumResults(rawOf(op)); ++n)
      if (!mlirOpOperandIsNull(mlirValueGetFirstUse(mlirOperationGetResult(rawOf(op), n))))
        return false;
    return true;
  });

  module.def("users", [](PyValue &value, nb::tuple wanted) {
    Names names(wanted);
    std::unordered_set<const void *> seen;
    nb::list found;
    for (MlirOpOperand use = mlirValueGetFirstUse(value); !mlirOpOperandIsNull(use); use = mlirOpOperandGetNextUse(use))
      if (MlirOperation user = mlirOpOperandGetOwner(use); names.pick(user) && seen.insert(user.ptr).second)
        found.append(viewOf(value.getParentOperation()->getContext(), user));
    return found;
  });

  module.def("captured_by", [](PyOperationBase &root) {
    // The values that have been found, or that are defined inside.
    std::unordered_set<const void *> seen;
    nb::list found;
    for (MlirOperation op : opsIn(root)) {
      for (intptr_t n = 0; n < mlirOperationGetNumOperands(op); ++n)
        if (MlirValue value = mlirOperationGetOperand(op, n); seen.insert(value.ptr).second)
          found.append(objectOf(contextOf(root), value));
      for (intptr_t n = 0; n < mlirOperationGetNumResults(op); ++n)
        seen.insert(mlirOperationGetResult(op, n).ptr);
      forEachBlock(op, [&](MlirBlock block) {
        for (intptr_t n = 0; n < mlirBlockGetNumArguments(block); ++n)
          seen.insert(mlirBlockGetArgument(block, n).ptr);
      });
    }
    return found;
  });

  module.def("substitute", [](PyOperationBase &root, nb::iterable pairs) {
    std::unordered_map<const void *, MlirValue> mapping;
    for (nb::handle pair : pairs)
      mapping[nb::cast<PyValue &>(pair[0]).get().ptr] = nb::cast<PyValue &>(pair[1]);
    for (MlirOperation op : opsIn(root))
      for (intptr_t n = 0; n < mlirOperationGetNumOperands(op); ++n)
        if (auto found = mapping.find(mlirOperationGetOperand(op, n).ptr); found != mapping.end())
          mlirOperationSetOperand(op, n, found->second);
  });

  module.def("operand_effects", [](PyOperationBase &root) {
    std::vector<std::tuple<MlirOperation, intptr_t, bool, bool>> effects;
    auto receive = [](MlirOperation op, intptr_t operand, bool reads, bool writes, void *into) {
      static_cast<decltype(effects) *>(into)->emplace_back(op, operand, reads, writes);
    };
    tilecEffectsIn(rawOf(root), receive, &effects);
    nb::list found;
    for (auto [op, operand, reads, writes] : effects) {
      nb::object buffer = objectOf(contextOf(root), mlirOperationGetOperand(op, operand));
      found.append(nb::make_tuple(viewOf(contextOf(root), op), buffer, reads, writes));
    }
    return found;
  });
}

static void defineContents(nb::module_ &module) {
  module.def("attribute", [](PyOperationBase &op, nb::handle name) {
    MlirAttribute attr = mlirOperationGetAttributeByName(rawOf(op), refOf(name));
    return mlirAttributeIsNull(attr) ? nb::none() : objectOf(contextOf(op), attr);
  });

  module.def("plain", [](PyAttribute &attr) { return objectOf(attr.getContext(), attr.get()); });

  module.def("known", [](nb::handle_t<PyValue> object) -> nb::object {
    PyValue &value = *nb::inst_ptr<PyValue>(object);
    if (!mlirValueIsAOpResult(value))
      return nb::borrow(object);
    if (MlirOperation home = value.getParentOperation()->get(); nameOf(home) == "arith.constant")
      if (auto attr = mlirOperationGetAttributeByName(home, {"value", 5}); mlirAttributeIsAInteger(attr))
        return nb::int_(mlirAttributeIsABool(attr) ? mlirBoolAttrGetValue(attr) : mlirIntegerAttrGetValueInt(attr));
    return nb::borrow(object);
  });

  module.def("segment", [](nb::handle elements, PyAttribute &sizes, int number) {
    int start = 0;
    for (int n = 0; n < number; ++n)
      start += mlirDenseI32ArrayGetElement(sizes, n);
    return nb::object(elements[nb::slice(start, start + mlirDenseI32ArrayGetElement(sizes, number))]);
  });

  module.def("create", [](nb::handle name, PyType &type, nb::tuple operands, nb::dict attributes) {
    PyLocation &location = DefaultingPyLocation::resolve();
    // The state owns memory until the op is created, so all that can throw comes first.
    std::vector<MlirValue> values;
    for (nb::handle operand : operands)
      values.push_back(nb::cast<PyValue &>(operand));
    std::vector<MlirNamedAttribute> named;
    for (auto [key, attr] : attributes)
      named.push_back({mlirIdentifierGet(location.getContext()->get(), refOf(key)), nb::cast<PyAttribute &>(attr)});
    MlirOperationState state = mlirOperationStateGet(refOf(name), location);
    MlirType result = type;
    mlirOperationStateAddResults(&state, 1, &result);
    if (!values.empty())
      mlirOperationStateAddOperands(&state, values.size(), values.data());
    if (!named.empty())
      mlirOperationStateAddAttributes(&state, named.size(), named.data());
    PyOperationRef op = PyOperation::createDetached(location.getContext(), mlirOperationCreate(&state));
    if (PyInsertionPoint *place = PyThreadContextEntry::getDefaultInsertionPoint())
      place->insert(*op.get());
    return PyOpResult(op, mlirOperationGetResult(op->get(), 0));
  });
}

NB_MODULE(_tilec_ir, module) {
  defineNesting(module);
  defineUses(module);
  defineContents(module);
  module.attr("address_of") =
      nb::cpp_function([](PyOperationBase &op) { return reinterpret_cast<intptr_t>(rawOf(op).ptr); }, nb::is_method());
}
